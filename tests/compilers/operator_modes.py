"""Compilers made by running eager with some ATen ops replaced."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class _Replacing(TorchDispatchMode):
    def __init__(self, replace):
        super().__init__()
        self._replace = replace

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = []

        def run(*operands, **more):
            results.append(op(*operands, **(kwargs or {}) | more))
            return results[-1]

        result = self._replace(op.overloadpacket.__name__, run, args)
        # An in-place foreach op returns None, and must not run twice.
        has_run = any(each is None for each in results)
        result = run(*args) if result is None and not has_run else result
        if op.__name__.startswith("_foreach") and op._schema.is_mutable:
            # Their kernels count the write themselves, which is lost below a mode.
            with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False):
                torch.autograd.graph.increment_version(args[0])
        return result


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
