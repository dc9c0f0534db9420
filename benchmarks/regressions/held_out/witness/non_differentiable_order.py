import torch


def f(hidden):
    hidden.mul_(2)
    return hidden.sin(), hidden > 0


def make_inputs():
    return (torch.randn(8, requires_grad=True) + 1,)
