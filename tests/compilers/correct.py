"""Correct compilers whose numbers differ from eager's. The oracle must accept them all."""

import torch
from operator_modes import replacing, tensors_among
from torch.overrides import TorchFunctionMode

HALF = (torch.float16, torch.bfloat16)


def identity(function):
    return function


def _widened(narrow, wide):
    """Keep a `wide` copy of each `narrow` result, and compute later ops from those copies."""

    def compiler(function):
        def compiled(*inputs):
            with _Unrounded(narrow, wide):
                return function(*inputs)

        return compiled

    return compiler


class _Unrounded(TorchFunctionMode):
    # These depend on the narrow type's own bits or grid, or take only a shape from their operand.
    _AS_THEY_ARE = frozenset({"view", "nextafter", "complex", "as_strided", "full_like", "__get__"})

    def __init__(self, narrow, wide):
        super().__init__()
        self._narrow, self._wide = narrow, wide
        self._copies = {}

    def _widen(self, arg):
        if isinstance(arg, list | tuple):
            return type(arg)(map(self._widen, arg))
        if isinstance(arg, torch.dtype):
            return self._wide if arg in self._narrow else arg
        if not isinstance(arg, torch.Tensor) or arg.dtype not in self._narrow:
            return arg
        _, version, copy = self._copies.get(id(arg), (None, None, None))
        # An autograd.Function gives its result a gradient after the op has run.
        is_current = version == arg._version and copy.requires_grad == arg.requires_grad
        return copy if is_current else arg.to(self._wide)

    def __torch_function__(self, op, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, op.__name__
        if name.startswith(("rand", "dropout", "_op_")):
            # To run it twice would draw twice, and no compiler can widen a custom op.
            return op(*args, **kwargs)
        given = tensors_among([*args, *kwargs.values()])
        versions = [t._version for t in given]
        result = op(*args, **kwargs)
        if name.endswith(("batch_norm", "instance_norm")) and _updates_statistics(args, kwargs):
            # It writes its running statistics, and leaves their versions as they were.
            self._copies.clear()
            return result
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        in_place |= versions != [t._version for t in given]
        if in_place or name in self._AS_THEY_ARE or not isinstance(result, torch.Tensor):
            return result
        operands = tensors_among(args)
        if result.dtype not in self._narrow or any(t.is_complex() for t in operands):
            return result
        try:
            exact = op(*self._widen(args), **{k: self._widen(v) for k, v in kwargs.items()})
        except (RuntimeError, ValueError):
            # The op has no kernel for the wide type.
            return result
        exact = exact.to(self._wide)
        if not any(result.untyped_storage()._cdata == t.untyped_storage()._cdata for t in operands):
            # One route for the gradient where it can be: at a pole, two give inf - inf.
            fresh = torch.empty_like(result)
            is_dense = fresh.stride() == result.stride()
            result = fresh.copy_(exact) if is_dense else _overwritten(result, exact)
        self._copies[id(result)] = (result, result._version, exact.clone())
        return result


def _updates_statistics(args, kwargs):
    return kwargs.get("training", kwargs.get("use_input_stats", any(a is True for a in args[5:6])))


def _overwritten(result, exact):
    """Unseen by autograd, which may have saved `result`."""
    result.data.copy_(exact.detach())
    return result


float64_intermediates = _widened((torch.float32, *HALF), torch.float64)
float32_for_half = _widened(HALF, torch.float32)


@replacing
def reordered_sums(name, run, args):
    """Adds one element at a time from the far end, where eager adds in a tree."""
    if name not in ("sum", "mean") or not args[0].is_floating_point() or not args[0].numel():
        return None
    eager = run(*args)
    if not eager.is_floating_point():
        return eager
    x = args[0].to(eager.dtype)
    dims = args[1] if len(args) > 1 else list(range(x.ndim))
    if not dims:
        return eager
    rows = x.movedim(dims, list(range(len(dims)))).flatten(0, len(dims) - 1)
    rows = rows.float() if x.itemsize < 4 else rows
    # numpy accumulates in order and in the array's own type.
    total = torch.as_tensor(rows.flip(0).numpy().cumsum(0)[-1])
    total = total * (1 / len(rows)) if name == "mean" else total
    return eager.copy_(total.view(eager.shape))


NUMERICALLY_DIFFERENT = (float64_intermediates, float32_for_half, reordered_sums)
