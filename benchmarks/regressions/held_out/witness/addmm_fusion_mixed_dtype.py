import torch


def f(x, w, bias):
    return x @ w + bias


def make_inputs():
    return torch.randn(6, 20), torch.randn(20, 24), torch.randn(24).bfloat16()
