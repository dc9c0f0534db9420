import torch


def f(x, position):
    return x.select(0, position.item()) + 1


def make_inputs():
    return torch.randn(5, 3), torch.tensor(-1)
