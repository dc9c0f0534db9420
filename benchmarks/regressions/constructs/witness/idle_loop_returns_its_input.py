import torch


def f(x, turns):
    return torch.while_loop(lambda y, i: i < 3, lambda y, i: (y * 2, i + 1), (x, turns))


def make_inputs():
    return torch.randn(4), torch.tensor(3)
