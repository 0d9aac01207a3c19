description: What can this card do, and its link and its host?
variants:
  upload:
    op: h2d
    shape:
    - 4KiB
    - 256KiB
    - 16MiB
    - 256MiB
    pinned: true
    args.dest: reused
    args.non_blocking: true
  download:
    op: d2h
    shape:
    - 4KiB
    - 256KiB
    - 16MiB
    - 256MiB
    pinned: true
    args.dest: reused
    args.non_blocking: true
  pageable_upload:
    op: h2d
    shape: 16MiB
    args.dest: reused
  memory:
    op: d2d
    shape:
    - 256MiB
    - 1GiB
    args.dest: reused
  matmul:
    op: matmul
    shape:
    - 256x256
    - 2048x2048
    - 4096x4096
    dtype:
    - float32
    - float16
    - bfloat16
    - float64
  matmul_tf32:
    op: matmul
    shape: 4096x4096
    flags.tf32: true
  conv:
    op: conv2d
    shape:
    - 1x36x56x56
    - 32x128x56x56
    dtype:
    - float32
    - float16
    layout: channels_last
  attention:
    op: attention
    shape:
    - 1x8x512x64
    - 4x16x2048x64
    dtype:
    - float16
    - bfloat16
  launch:
    op: add
    shape: '1'
    sync: before
  sync:
    op: noop
  round_trip:
    op: sum
    shape: '1'
    args.read: true
exclude:
- dtype: float64
  shape: 4096x4096
- device: cpu
  shape:
  - 1GiB
  - 2048x2048
  - 4096x4096
  - 32x128x56x56
  - 4x16x2048x64
- device: cpu
  dtype:
  - float16
  - bfloat16
processes: 5
precision: auto
max_time: auto
threshold: 5%
compare_variants: false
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
