defaults:
  - /shapes: squares
  - /dtypes: floats
description: How does a matrix product scale with its size and dtype?
grid:
  op: matmul
exclude:
  # Most CPUs emulate half precision, at seconds a call.
  - {device: cpu, dtype: [float16, bfloat16], shape: [1024x1024, 2048x2048]}
rounds: 5
