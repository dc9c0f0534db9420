import torch


def f(weight, moment, x):
    with torch.no_grad():
        weight.sub_(moment.mul_(0.5))
    return weight * x


def make_inputs():
    return torch.nn.Parameter(torch.randn(8)), torch.randn(8), torch.randn(8)
