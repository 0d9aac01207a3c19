description: Wrap a NumPy array, cast it and upload it. With several channels, each in turn.
function: gpuexp.ops.uploads:from_numpy
computes: false
grid:
  args.source: float32
  args.cast: before
  args.channels: 1
  args.non_blocking: false
choices:
  args.source: [float32, float64, float16, uint8, int16, int32, int64]
  args.cast: [before, after]
