description: Back to back, and after 10 ms.
grid:
  gap: [0, 10ms]
