"""A U-Net's way up: interpolation, a skip connection, reflection padding and group norm."""

import torch
import torch.nn.functional as F
from torch import nn

conv, norm = nn.Conv2d(12, 8, 3), nn.GroupNorm(2, 8)


def f(coarse, skip):
    joined = torch.cat([F.interpolate(coarse, scale_factor=2, mode="bilinear"), skip], 1)
    return F.adaptive_avg_pool2d(F.mish(norm(conv(F.pad(joined, (1,) * 4, "reflect")))), 3)


def make_inputs():
    return torch.randn(2, 8, 6, 6, requires_grad=True), torch.randn(2, 4, 12, 12)
