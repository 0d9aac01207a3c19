description: From no pause to five seconds.
grid:
  gap: [0, 10ms, 100ms, 1s, 5s]
