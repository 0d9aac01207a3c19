description: Why does one upload among many take a hundred times as long?
grid:
  op: from_numpy
  shape: 512x384
  args.channels: 18   # strided takes a channel of a 512x384x18 array; contiguous, of an 18x512x384 one
  after: result.cpu()
  layout: [strided, contiguous]
  pinned: [false, true]
  threads: [default, 1]
  gc: [enabled, frozen]
clocks: [wall]
processes: 3
rounds: 4
warmup: 0
samples: 1000
trace: all   # a blocking copy has no other time on the device
