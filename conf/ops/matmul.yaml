description: x times a matrix with args.n columns (0 for a square one).
function: gpuexp.ops.arithmetic:matmul
uses: [shape, dtype, layout, fill]
grid:
  args.n: 0
