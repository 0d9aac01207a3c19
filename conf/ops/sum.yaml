description: The sum of x. args.read also fetches it to the host.
function: gpuexp.ops.arithmetic:total
uses: [shape, dtype, layout, fill]
grid:
  args.read: false
