import torch


def f(x, index, source):
    return x.index_add(-1, index, source)


def make_inputs():
    return torch.randn(4, 4), torch.tensor([2, 0, 2, 1]), torch.randn(4, 4)
