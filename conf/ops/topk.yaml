description: The args.k largest values along the last dimension.
function: gpuexp.ops.arithmetic:topk
uses: [shape, dtype, layout, fill]
grid:
  args.k: 10
