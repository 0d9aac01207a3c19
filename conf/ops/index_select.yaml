description: Gather args.count slices along args.dim.
function: gpuexp.ops.indexing:index_select
uses: [shape, dtype, layout, fill]
grid:
  shape: 1x64x56x56
  args.dim: 1
  args.count: 36
