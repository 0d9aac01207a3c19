description: Scatter args.count slices into x along args.dim.
function: gpuexp.ops.indexing:index_copy
uses: [shape, dtype, layout, fill]
grid:
  shape: 1x64x56x56
  args.dim: 1
  args.count: 36
