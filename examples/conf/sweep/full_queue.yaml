# pytorch/pytorch#15793. One round, because the device is drained between rounds.
description: Why does a loop slow down after some hundreds of calls?
grid:
  op: matmul
  shape: 2048x2048
  sync: [none, both]
rounds: 1
samples: 3000
