# NVIDIA/TensorRT#2042. The samples hold sm_clock_mhz and pstate after each gap.
description: Is inference slow after ten idle seconds, and is it the GPU's clocks?
grid:
  op: conv2d
  shape: 8x64x56x56
  gap: [0, 1s, 10s]
  burst: 5
clocks: [wall]
processes: 3
rounds: 2
