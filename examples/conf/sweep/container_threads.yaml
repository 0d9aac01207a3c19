# kserve/kserve#1031. Run it inside the container: under a CPU quota, too many threads give cpu_throttle.
description: Why is a model slow in a container on a node with many cores?
grid:
  op: matmul
  shape: 256x256
  device: cpu
  threads: [default, 1]
budget: 1s
