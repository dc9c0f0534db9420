import torch


def f(x, y):
    return x.repeat(3) * y.sin() + y.cos()


def make_inputs():
    return torch.randn(20), torch.randn(60)
