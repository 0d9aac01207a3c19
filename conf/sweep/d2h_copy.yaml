defaults:
  - /shapes: transfers
  - /memory: both
description: How fast is a copy back to the host, and what does a fresh destination cost?
grid:
  op: d2h
  args.dest: [fresh, reused]
rounds: 5
