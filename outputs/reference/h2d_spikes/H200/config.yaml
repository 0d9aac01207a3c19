description: Why does one upload among many take a hundred times as long?
grid:
  op: from_numpy
  shape: 512x384
  args.channels: 18
  after: result.cpu()
  layout:
  - strided
  - contiguous
  pinned:
  - false
  - true
  threads:
  - null
  - 1
  gc:
  - enabled
  - frozen
processes: 3
precision: auto
max_time: auto
threshold: 5%
compare_variants: true
rounds: 4
warmup: 0
samples: 1000
budget: auto
isolation: shared
clocks:
- wall
quickest_stream: false
evidence: true
trace: all
rtol: auto
atol: auto
seed: 0
timeout: 300s
parallel: false
shards: auto
