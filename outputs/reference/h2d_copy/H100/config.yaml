description: How fast is a copy from the host to the device?
grid:
  shape:
  - 4KiB
  - 64KiB
  - 512x384
  - 16MiB
  - 256MiB
  dtype:
  - float32
  - float16
  pinned:
  - false
  - true
  gap:
  - '0'
  - 10ms
  op: h2d
  args.dest: reused
  args.non_blocking:
  - false
  - true
exclude:
- gap: 10ms
  dtype: float16
- gap: 10ms
  args.non_blocking: true
processes: 5
precision: auto
max_time: auto
threshold: 5%
compare_variants: true
rounds: 5
warmup: auto
samples: auto
budget: 20ms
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
