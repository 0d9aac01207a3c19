# pytorch/pytorch#82073. Raise args.batch towards the card's memory, and read device_mallocs and allocator_retries.
description: Why does latency jump at a large batch?
grid:
  args.batch: [8, 64, 256]
  flags.grad: false
  setup: |
    layers = [torch.nn.Conv2d(3, 32, 3), torch.nn.ReLU(), torch.nn.Conv2d(32, 32, 3)]
    model = torch.nn.Sequential(*layers).to(device)
    images = torch.rand(batch, 3, 112, 112, device=device)
  stmt: model(images)
isolation: point
processes: 3
