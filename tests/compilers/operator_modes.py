"""Compilers made by running eager with some ATen ops replaced."""

import functools

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class _Replacing(TorchDispatchMode):
    def __init__(self, replace):
        super().__init__()
        self._replace = replace

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        run = functools.partial(op, **(kwargs or {}))
        result = self._replace(op.overloadpacket.__name__, run, args)
        return run(*args) if result is None else result


def replacing(replace):
    """Turn `replace(name, run, args)`, which returns a result or None, into a compiler."""

    def compiler(function):
        def compiled(*inputs):
            with _Replacing(replace):
                return function(*inputs)

        return compiled

    return compiler


def tensors_among(args):
    flat = (item for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg]))
    return [item for item in flat if isinstance(item, torch.Tensor)]
