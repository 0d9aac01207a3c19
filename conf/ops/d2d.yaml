description: Copy within the device.
function: gpuexp.ops.copies:d2d
uses: [shape, dtype, layout, fill]
computes: false
grid:
  args.non_blocking: false
  args.dest: fresh
choices:
  args.dest: [fresh, reused]
