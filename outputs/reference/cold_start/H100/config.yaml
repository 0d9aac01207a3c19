description: Why does the first upload of a small image take half a second?
grid:
  op: image_pipeline
  env.CUDA_MODULE_LOADING:
  - LAZY
  - EAGER
variants:
  unprimed: {}
  primed:
    setup: torch.nn.Conv2d(1, 1, 1).to(device)
exclude:
- device: cpu
  env.CUDA_MODULE_LOADING: EAGER
processes: 3
precision: auto
max_time: auto
threshold: 5%
compare_variants: true
rounds: 1
warmup: auto
samples: 20
budget: auto
isolation: point
clocks:
- wall
quickest_stream: false
evidence: true
trace: auto
rtol: auto
atol: auto
seed: 0
timeout: 300s
parallel: false
shards: auto
