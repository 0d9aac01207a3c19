description: Page-locked host memory.
grid:
  pinned: true
