description: Copy from the host to the device.
function: gpuexp.ops.copies:h2d
computes: false
grid:
  args.non_blocking: false
  args.dest: fresh
choices:
  args.dest: [fresh, reused]
