description: Calls back to back.
grid:
  gap: 0
