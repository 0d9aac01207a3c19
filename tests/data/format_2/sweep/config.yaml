description: Is a bool mask slower to count than a float one?
grid:
  shape: 1MiB
  threads: 1
  reference: (x > 0).sum().float()
variants:
  floats:
    setup: mask = (x > 0).float()
    stmt: mask.sum()
  bools:
    setup: mask = x > 0
    stmt: mask.sum()
processes: 3
precision: auto
max_time: auto
threshold: 5%
compare_variants: true
rounds: 10
warmup: auto
samples: 20
budget: auto
isolation: shared
clocks:
- wall
- device
quickest_stream: true
evidence: true
trace: all
rtol: auto
atol: auto
seed: 0
timeout: 300s
parallel: false
shards: auto
