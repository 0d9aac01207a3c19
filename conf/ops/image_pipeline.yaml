description: Decode a PNG, swap its channels, cast, make a tensor and upload, as five stages.
function: gpuexp.ops.uploads:image_pipeline
uses: [shape, dtype]
computes: false
grid:
  shape: 256x256
