description: Square matrices.
grid:
  shape: [256x256, 1024x1024, 2048x2048]
