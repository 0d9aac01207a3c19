description: Ordinary host memory.
grid:
  pinned: false
