description: Why is a small sum slow after other work on the GPU?
grid:
  shape: 400x400
  setup: 'mask = x > 0

    scores = torch.rand(64, 200_000 if device.type == "cuda" else 20_000, device=device)

    scores_on_host = scores.cpu()

    side = 8192 if device.type == "cuda" else 512

    matrix = torch.rand(side, side, device=device)'
  stmt:
  - mask.sum().item()
  - mask.sum()
  sync:
  - after
  - both
variants:
  alone: {}
  after_topk:
    before: scores.topk(100)
  after_cpu_topk:
    before: scores_on_host.topk(100)
  after_matmul:
    before: matrix @ matrix
processes: 5
precision: auto
max_time: auto
threshold: 5%
compare_variants: true
rounds: 5
warmup: auto
samples: auto
budget: 40ms
isolation: shared
clocks:
- wall
- device
quickest_stream: false
evidence: true
trace: all
rtol: auto
atol: auto
seed: 0
timeout: 300s
parallel: false
shards: auto
