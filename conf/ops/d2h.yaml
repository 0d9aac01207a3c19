description: Copy from the device to the host. The destination is what is pinned.
function: gpuexp.ops.copies:d2h
computes: false
grid:
  args.non_blocking: false
  args.dest: fresh
choices:
  args.dest: [fresh, reused]
