description: Nothing, which shows the floor of each clock.
function: gpuexp.ops.copies:noop
uses: []
computes: false
