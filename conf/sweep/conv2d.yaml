defaults:
  - /shapes: images
  - /dtypes: single_half
description: What do the batch, the dtype and the memory layout do to a convolution?
grid:
  op: conv2d
  layout: [contiguous, channels_last]
exclude:
  # Most CPUs emulate half precision, at seconds a call.
  - {device: cpu, dtype: float16}
rounds: 5
