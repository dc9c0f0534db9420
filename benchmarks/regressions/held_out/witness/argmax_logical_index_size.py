import torch


def f(x):
    return x.t().argmax()


def make_inputs():
    return (torch.arange(60.0).reshape(6, 10),)
