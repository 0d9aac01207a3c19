description: Scaled dot-product attention on batch x heads x length x width.
function: gpuexp.ops.arithmetic:attention
uses: [shape, dtype, layout, fill]
grid:
  shape: 1x8x512x64
  args.causal: false
