description: The first GPU, and an error without one.
grid:
  device: cuda
