description: Single and half precision, which every CUDA card has.
grid:
  dtype: [float32, float16]
