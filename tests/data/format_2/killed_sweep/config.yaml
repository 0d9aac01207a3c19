grid:
  op:
  - add
  - sum
  shape: '64'
  threads:
  - 1
  - 2
  gap: 40ms
processes: 3
precision: auto
max_time: auto
threshold: 5%
compare_variants: true
rounds: 2
warmup: 1
samples: 8
budget: auto
isolation: shared
clocks:
- wall
- device
quickest_stream: false
evidence: true
trace: auto
rtol: auto
atol: auto
seed: 0
timeout: 300s
parallel: false
shards: auto
