import torch
from torch.utils.checkpoint import checkpoint

CONFIG = {"fallback_random": True}


def f(x):
    return checkpoint(lambda y: torch.nn.functional.dropout(y.sin()), x, use_reentrant=False)


def make_inputs():
    return (torch.randn(64, requires_grad=True),)
