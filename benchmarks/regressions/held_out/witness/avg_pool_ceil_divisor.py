import torch


def f(x):
    return torch.nn.functional.avg_pool2d(x, 2, ceil_mode=True)


def make_inputs():
    return (torch.randn(1, 2, 7, 7),)
