# pytorch/pytorch#181718. kernels.parquet names the kernel that each size gets.
description: Why is a bfloat16 product slower at N=2056 than at N=2040?
grid:
  op: matmul
  shape: 2048x2048
  dtype: bfloat16
  args.n: range(2032, 2073, 4)
clocks: [wall, device, kernel]
