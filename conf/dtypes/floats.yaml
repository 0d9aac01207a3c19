description: The three floating types that models use.
grid:
  dtype: [float32, float16, bfloat16]
