import torch


def f(x, y):
    total = torch.zeros_like(x)
    total = torch.add(total, x, alpha=0.25)
    return total * y


def make_inputs():
    return torch.randn(4, 8), torch.randn(4, 8)
