"""RMSNorm and SwiGLU in bfloat16."""

import torch
import torch.nn.functional as F


def f(x, scale, gate, up, down):
    wide = x.float()
    normed = (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * scale
    return x + F.linear(F.silu(F.linear(normed, gate)) * F.linear(normed, up), down)


def make_inputs():
    weights = (torch.randn(shape) / shape[1] ** 0.5 for shape in [(128, 64), (128, 64), (64, 128)])
    return [x.bfloat16() for x in (torch.randn(4, 8, 64), 1 + torch.randn(64) / 10, *weights)]
