import torch


def f(x, y):
    shared = x.sin()
    return torch.cat([shared, y.cos()]), torch.cat([y.exp(), shared])


def make_inputs():
    return torch.randn(4, 8), torch.randn(3, 8)
