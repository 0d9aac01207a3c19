description: x + y, element by element.
function: gpuexp.ops.arithmetic:add
uses: [shape, dtype, layout, fill]
