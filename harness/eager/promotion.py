"""The dtype in which eager combines the operands of a pointwise op."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

# A tensor as its dtype and whether it has axes, or a Python number as its type.
Promotable = tuple[torch.dtype, bool] | type


def promotable(operand: Any) -> Promotable:
    return (operand.dtype, operand.ndim > 0) if isinstance(operand, torch.Tensor) else type(operand)


def promoted_dtype(operands: Sequence[Promotable]) -> torch.dtype:
    return _promoted_dtype(tuple(operands))


@functools.cache
def _promoted_dtype(operands: tuple[Promotable, ...]) -> torch.dtype:
    tensors = [o for o in operands if isinstance(o, tuple)]
    stand_ins: list[Any] = []
    for has_axes in (True, False):
        if dtypes := [dtype for dtype, axes in tensors if axes == has_axes]:
            dtype = functools.reduce(torch.promote_types, dtypes)
            stand_ins.append(torch.empty((1,) * has_axes, dtype=dtype))
    stand_ins += [o(1) for o in operands if isinstance(o, type)]
    first, dtype = stand_ins[0], torch.result_type(stand_ins[0], stand_ins[0])
    for other in stand_ins[1:]:
        dtype = torch.result_type(first, other)
        first = torch.empty(getattr(first, "shape", ()), dtype=dtype)
    return dtype
