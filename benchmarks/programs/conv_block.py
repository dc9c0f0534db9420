"""A convolutional block with batch norm in training, so with gradients and running statistics."""

import torch
from torch import nn

f = nn.Sequential(
    nn.Conv2d(3, 8, 3, padding=1, bias=False),
    nn.BatchNorm2d(8),
    nn.ReLU(inplace=True),
    nn.MaxPool2d(2),
    nn.Conv2d(8, 8, 3, padding=1),
    nn.BatchNorm2d(8),
    nn.SiLU(),
)


def make_inputs():
    return torch.randn(4, 3, 12, 12)
