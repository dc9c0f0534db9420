"""A classifier's loss with label smoothing, and a call of backward()."""

import torch
import torch.nn.functional as F
from torch import nn

model = nn.Sequential(nn.Linear(20, 48), nn.Tanh(), nn.Linear(48, 10))


def f(batch):
    loss = F.cross_entropy(model(batch["features"]), batch["labels"], label_smoothing=0.1)
    loss.backward()
    return loss.detach()


def make_inputs():
    return {"features": torch.randn(16, 20), "labels": torch.randint(10, (16,))}
