# pytorch/pytorch#120309. With warmup 0 the first calls are steady rows, in order, and show as spikes.
description: Why is the second call of a compiled function slow too?
grid:
  shape: 64x64
  stmt: (x @ x).relu()
  flags.compile: [false, reduce-overhead]
processes: 3
rounds: 1
warmup: 0
samples: 20
