import torch


def f(x, count):
    return x.sin(), (count + 1) * 3, (count + 1.0) * 5


def make_inputs():
    return torch.randn(8, requires_grad=True), torch.arange(8)
