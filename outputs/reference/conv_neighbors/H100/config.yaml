description: Does a convolution slow down between its neighbours, and does slicing channels pay?
grid:
  shape: 1x64x56x56
  flags.grad: false
  setup: 'small = torch.nn.Conv2d(36, 36, 3, padding=1).to(device, dtype)

    full = torch.nn.Conv2d(64, 64, 3, padding=1).to(device, dtype)

    channels = torch.randperm(64)[:36].sort().values.to(device)

    part = x.index_select(1, channels)

    out = torch.zeros_like(x)'
variants:
  alone:
    stmt: small(part)
  alone_again:
    stmt: small(part)
  index_neighbors:
    before: part = x.index_select(1, channels)
    stmt: small(part)
    after: out.index_copy_(1, channels, result)
  add_neighbor:
    before: x + 1
    stmt: small(part)
  pipeline:
    stmt: out.index_copy_(1, channels, small(x.index_select(1, channels)))
  full_conv:
    stmt: full(x)
processes: 5
precision: auto
max_time: auto
threshold: 5%
compare_variants: true
rounds: 40
warmup: auto
samples: auto
budget: 100ms
isolation: shared
clocks:
- wall
- device
evidence: true
trace: auto
step: auto
steps: auto
rtol: auto
atol: auto
seed: 0
timeout: 300s
parallel: false
shards: auto
