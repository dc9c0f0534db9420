"""Clipping by the global norm, with .item() and a branch, then an in-place momentum update."""

import torch


def f(weights, gradients, velocities):
    norm = torch.stack([g.norm() for g in gradients]).norm().item()
    scale = 1 / norm if norm > 1 else 1.0
    for w, g, v in zip(weights, gradients, velocities, strict=True):
        v.mul_(0.9).add_(g * scale)
        w.sub_(v, alpha=0.1)
    return norm


def make_inputs():
    return [[torch.randn(shape) for shape in [(8, 5), (8,), (3, 8)]] for _ in range(3)]
