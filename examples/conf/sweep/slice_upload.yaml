# pytorch/pytorch#111570
description: Why does a slice's upload time depend on the size of its parent?
grid:
  args.width: [64, 1024, 8192]
  threads: [default, 1]
  setup: part = torch.rand(4096, width)[:, :64]
  stmt: part.to(device, copy=True)
