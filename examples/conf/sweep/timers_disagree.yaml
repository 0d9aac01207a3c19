# triton-lang/triton#10149
description: Why do two timers differ threefold on one kernel?
grid:
  op: add
  shape: [4KiB, 8MiB]
  cache: [warm, cold]
clocks: [wall, device, kernel]
