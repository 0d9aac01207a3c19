description: Why does the first upload of a small image take half a second?
grid:
  op: image_pipeline
  env.CUDA_MODULE_LOADING: [LAZY, EAGER]
variants:
  unprimed: {}
  primed: {setup: "torch.nn.Conv2d(1, 1, 1).to(device)"}
exclude:
  - {device: cpu, env.CUDA_MODULE_LOADING: EAGER}
isolation: point
clocks: [wall]
processes: 3
rounds: 1
samples: 20
