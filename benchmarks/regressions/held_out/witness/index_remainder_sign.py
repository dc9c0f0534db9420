import torch


def f(x):
    phase = (torch.arange(x.shape[0]) - 3) % 5
    return x * phase


def make_inputs():
    return (torch.randn(12),)
