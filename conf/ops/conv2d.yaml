description: A convolution with bias on NCHW input (args.out_channels 0 keeps the count).
function: gpuexp.ops.arithmetic:conv2d
uses: [shape, dtype, layout, fill]
grid:
  shape: 1x36x56x56
  args.out_channels: 0
  args.kernel: 3
  args.stride: 1
  args.padding: 1
