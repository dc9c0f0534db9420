"""PyTorch's spellings of pointwise ops, casts and factories."""

import math
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import dtype_name
from fusecheck.eager.tracing.recorder import Declined, Recorder, spelled, whole_numbers

_CASTS = ("float", "double", "half", "bfloat16", "long", "int", "char", "byte", "bool")
# A function that reads memory which it never wrote has been refused by now.
_FILLS = {"zeros": 0, "ones": 1, "empty": 0}


def cast(r: Recorder, x: Tensor, dtype: torch.dtype | None) -> Tensor:
    return x if dtype in (None, x.dtype) else r.emit("to", x, dtype=dtype_name(dtype))


def _scaled(r: Recorder, value: Any, factor: Any, *others: Any) -> Any:
    """Eager promotes an operand with the `others` before it scales it."""
    if isinstance(factor, int | float) and factor == 1:
        return value
    if not isinstance(value, Tensor):
        return value * factor
    dtypes = (torch.result_type(value, other) for other in others)
    return r.emit("mul", cast(r, value, reduce(torch.promote_types, dtypes, value.dtype)), factor)


@spelled("add", "sub", by_name=True)
def _add_or_sub(op: str, r: Recorder, x: Any, other: Any, alpha: Any = 1) -> Tensor:
    return r.emit(op, x, _scaled(r, other, alpha, x))


@spelled("rsub")
def _rsub(r: Recorder, x: Tensor, other: Any, alpha: Any = 1) -> Tensor:
    return r.emit("sub", other, _scaled(r, x, alpha, other))


@spelled("div")
def _div(r: Recorder, x: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    op = {None: "div", "trunc": "div_trunc", "floor": "floor_divide"}[rounding_mode]
    return r.emit(op, x, other)


@spelled("addcmul")
def _addcmul(r: Recorder, x: Tensor, tensor1: Tensor, tensor2: Tensor, value: Any = 1) -> Tensor:
    return r.emit("addcmul", x, _scaled(r, tensor1, value, x, tensor2), tensor2)


@spelled("addcdiv")
def _addcdiv(r: Recorder, x: Tensor, tensor1: Tensor, tensor2: Tensor, value: Any = 1) -> Tensor:
    return r.emit("add", x, r.emit("div", _scaled(r, tensor1, value, x, tensor2), tensor2))


@spelled("clamp", "clamp_min")
def _clamp(r: Recorder, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if isinstance(min, Tensor) or isinstance(max, Tensor):
        x = x if min is None else r.emit("maximum", x, min)
        return x if max is None else r.emit("minimum", x, max)
    lowest, highest = -math.inf, math.inf
    if not x.is_floating_point() and not isinstance(min, float) and not isinstance(max, float):
        lowest, highest = torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max
    return r.emit("clamp", x, lowest if min is None else min, highest if max is None else max)


@spelled("clamp_max")
def _clamp_max(r: Recorder, x: Tensor, max: Any) -> Tensor:
    return _clamp(r, x, None, max)


@spelled("hardtanh")
def _hardtanh(r: Recorder, x: Tensor, min_val: Any = -1, max_val: Any = 1) -> Tensor:
    # Unlike clamp, it gives an integer whole bounds.
    number = float if x.is_floating_point() else int
    return _clamp(r, x, *(number(b) if type(b) is float else b for b in (min_val, max_val)))


@spelled("leaky_relu")
def _leaky_relu(r: Recorder, x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return r.emit("where", r.emit("gt", x, 0), x, r.emit("mul", x, negative_slope))


@spelled("logical_xor")
def _logical_xor(r: Recorder, x: Tensor, other: Tensor) -> Tensor:
    return r.emit("ne", cast(r, x, torch.bool), cast(r, other, torch.bool))


@spelled("where")
def _where(r: Recorder, condition: Tensor, input: Any, other: Any) -> Tensor:
    return r.emit("where", condition, input, other)


@spelled("masked_fill")
def _masked_fill(r: Recorder, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return r.emit("where", mask, cast(r, value, x.dtype), x)
    return r.emit("masked_fill", x, mask, value)


@spelled("clone")
def _clone(r: Recorder, x: Tensor, *, memory_format: Any = None) -> Tensor:
    if memory_format not in (None, torch.contiguous_format):
        raise Declined
    copy = r.emit("clone", x)
    return r.emit("contiguous", copy) if memory_format else copy


@spelled("to", "_to_copy", "prims.convert_element_type")
def _to(r: Recorder, x: Tensor, *targets: Any, dtype: Any = None, copy: bool = False) -> Tensor:
    for target in targets:
        if isinstance(target, bool):
            raise Declined
        if isinstance(target, Tensor | torch.dtype):
            dtype = getattr(target, "dtype", target)
    if copy and dtype in (None, x.dtype):
        return r.emit("clone", x)
    return r.alias(x) if dtype is None else r.emit("to", x, dtype=dtype_name(dtype))


@spelled(*_CASTS, by_name=True)
def _cast_method(method: str, r: Recorder, x: Tensor) -> Tensor:
    return _to(r, x, getattr(torch.empty(0), method)())


@spelled("copy_", "fill_")
def _copy(r: Recorder, x: Tensor, value: Any, non_blocking: bool = False) -> Tensor:
    return r.emit("copy_" if isinstance(value, Tensor) else "fill_", x, value)


@spelled("zero_")
def _zero(r: Recorder, x: Tensor) -> Tensor:
    return r.emit("fill_", x, 0)


@spelled("full")
def _full(r: Recorder, size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    if isinstance(fill_value, Tensor):
        raise Declined
    dtype = dtype or torch.full((), fill_value).dtype
    return r.emit("full", fill_value, shape=whole_numbers(size), dtype=dtype_name(dtype))


@spelled("full_like")
def _full_like(r: Recorder, x: Tensor, fill_value: Any, *, dtype: Any = None) -> Tensor:
    if dtype in (None, x.dtype):
        return r.emit("full_like", x, fill_value)
    return _full(r, x.shape, fill_value, dtype=dtype)


@spelled("new_full")
def _new_full(r: Recorder, x: Tensor, size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    return _full(r, size, fill_value, dtype=dtype or x.dtype)


@spelled(*_FILLS, by_name=True)
def _filled(name: str, r: Recorder, *size: Any, dtype: Any = None) -> Tensor:
    if not size:
        raise Declined
    return _full(r, whole_numbers(*size), _FILLS[name], dtype=dtype or torch.get_default_dtype())


@spelled(*(f"{name}_like" for name in _FILLS), by_name=True)
def _filled_like(name: str, r: Recorder, x: Tensor, *, dtype: Any = None) -> Tensor:
    return _full_like(r, x, _FILLS[name.removesuffix("_like")], dtype=dtype)


@spelled(*(f"new_{name}" for name in _FILLS), by_name=True)
def _new_filled(name: str, r: Recorder, x: Tensor, *size: Any, dtype: Any = None) -> Tensor:
    return _filled(name.removeprefix("new_"), r, *size, dtype=dtype or x.dtype)


@spelled("scalar_tensor")
def _scalar_tensor(r: Recorder, value: Any, *, dtype: Any = None) -> Tensor:
    return _full(r, (), value, dtype=dtype or torch.get_default_dtype())


@spelled("lift_fresh")
def _constant(r: Recorder, data: Tensor) -> Tensor:
    """The tensor that torch.tensor() made, as an input unless it holds one value throughout."""
    flat = data.flatten()
    if len(flat) and not data.is_complex() and (flat == flat[0]).all():
        return _full(r, data.shape, flat[0].item(), dtype=data.dtype)
    r.lift(data)
    return data


@spelled("arange")
def _arange(
    r: Recorder, start: Any, end: Any = None, step: Any = 1, *, dtype: Any = None
) -> Tensor:
    limits = (0, start, step) if end is None else (start, end, step)
    if not all(isinstance(limit, int | float) and limit == int(limit) for limit in limits):
        raise Declined
    dtype = dtype or torch.arange(*limits).dtype
    first, stop, stride = map(int, limits)
    return r.emit("arange", start=first, stop=stop, step=stride, dtype=dtype_name(dtype))


@spelled("prims.iota")
def _iota(r: Recorder, length: int, *, start: int, step: int, dtype: Any) -> Tensor:
    return _arange(r, start, start + length * step, step, dtype=dtype)
