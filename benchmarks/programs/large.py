"""A loop of a few large operators, which the device limits."""

import torch
import turns

model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, device=turns.DEVICE) for _ in range(7)))
optimizer, losses = torch.optim.SGD(model.parameters(), 0.01), []
for _ in range(turns.STEPS):
    loss = model(torch.randn(1024, 4096, device=turns.DEVICE)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.detach())
    turns.stepped()
turns.finish(*losses)
