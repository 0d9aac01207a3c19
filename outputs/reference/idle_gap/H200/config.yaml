description: Why is the first call after a pause slow?
grid:
  device:
  - cpu
  - auto
  gap:
  - '0'
  - 10ms
  - 100ms
  - 1s
  - 5s
  op: index
  wait:
  - sleep
  - spin
  burst: 5
exclude:
- wait: spin
  gap:
  - '0'
  - 5s
processes: 5
precision: auto
max_time: auto
threshold: 5%
compare_variants: true
rounds: 1
warmup: auto
samples: auto
budget: 50ms
isolation: shared
clocks:
- wall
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
