description: The CPU alone.
grid:
  device: cpu
