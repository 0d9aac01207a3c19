description: Batches of feature maps, NCHW.
grid:
  shape: [1x36x56x56, 1x64x56x56, 16x64x56x56]
