import torch


def f(table, ids, y):
    return y + table[ids[:, 0]].transpose(1, 2)


def make_inputs():
    return torch.randn(5, 32, 32), torch.tensor([[3, 1], [0, 2], [4, 4]]), torch.randn(3, 32, 32)
