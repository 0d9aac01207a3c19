# pytorch/pytorch#44943. kernels.parquet shows the extra transposes.
description: Why does a permuted input slow a model down?
grid:
  op: conv2d
  shape: 16x64x56x56
  layout: [contiguous, channels_last, transposed]
clocks: [wall, device, kernel]
