description: Why is a small sum slow after other work on the GPU?
grid:
  shape: 400x400
  setup: |
    mask = x > 0
    scores = torch.rand(64, 200_000 if device.type == "cuda" else 20_000, device=device)
    scores_on_host = scores.cpu()
    side = 8192 if device.type == "cuda" else 512
    matrix = torch.rand(side, side, device=device)
  stmt: ["mask.sum().item()", "mask.sum()"]
  sync: [after, both]
variants:
  alone: {}
  after_topk: {before: "scores.topk(100)"}
  after_cpu_topk: {before: "scores_on_host.topk(100)"}
  after_matmul: {before: "matrix @ matrix"}
rounds: 5
budget: 40ms
trace: all   # a sum that is read back has no other time on the device
