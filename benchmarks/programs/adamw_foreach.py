"""Two training steps with AdamW's foreach implementation."""

import torch
import torch.nn.functional as F
from torch import nn

model = nn.Sequential(nn.Linear(12, 24), nn.GELU(), nn.Linear(24, 3))
optimiser = torch.optim.AdamW(model.parameters(), lr=0.01, foreach=True)


def f(x, y):
    optimiser.zero_grad()
    loss = F.mse_loss(model(x), y)
    loss.backward()
    optimiser.step()
    return loss


def make_inputs():
    return torch.randn(8, 12), torch.randn(8, 3)


CALLS = [make_inputs, make_inputs]
