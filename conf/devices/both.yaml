description: The CPU, and the first GPU if there is one.
grid:
  device: [cpu, auto]
