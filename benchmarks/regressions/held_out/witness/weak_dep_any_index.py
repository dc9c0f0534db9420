import torch


def f(x, step):
    before = x.flip(0) * step
    x.add_(step)
    return before


def make_inputs():
    return torch.randn(64), torch.randn(64)
