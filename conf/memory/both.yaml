description: Ordinary and page-locked host memory.
grid:
  pinned: [false, true]
