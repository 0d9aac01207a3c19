description: x[idx], with args.count indices that are on the device.
function: gpuexp.ops.indexing:index
uses: [shape, dtype, layout, fill]
grid:
  shape: 10
  args.count: 3
