"""nvFuser's reductions, scans, sorts and matrix products as records."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fusecheck.ir.dtypes import HALF
from fusecheck.readers.nvfuser.builder import (
    FLOATING,
    Builder,
    Scalar,
    Tensor,
    category,
    integer,
    tensor_dtype,
)
from fusecheck.readers.nvfuser.steps import DataType, Unreadable

_TIES = "The script leaves the order of equal elements open, and the reference keeps it stable."


def _axes(arg: Tensor, dims: list[int] | None) -> tuple[int, ...]:
    if not dims:
        raise Unreadable("there is no axis to reduce, which nvFuser refuses. Name one.")
    return tuple(sorted(map(arg.axis, dims)))


def _with_reduced_axes(result: Tensor, arg: Tensor, axes: tuple[int, ...]) -> Tensor:
    # nvFuser squeezes an axis of size 1 instead of reducing it.
    return replace(result, reduced=any(arg.shape[axis] != 1 for axis in axes))


def _reduce(
    record: str,
    builder: Builder,
    arg: Tensor,
    *,
    dims: list[int] | None = None,
    keepdim: bool = False,
    dtype: DataType | None = None,
) -> Tensor:
    axes = _axes(arg, dims)
    result = arg if dtype is None else builder.cast(arg, tensor_dtype(dtype))
    if record == "prod":
        for axis in reversed(axes):
            result = builder.emit(record, result, dim=axis, keepdim=keepdim)
    else:
        result = builder.emit(record, result, dims=axes, keepdim=keepdim)
    if dtype is not None:
        result = builder.cast(result, tensor_dtype(dtype))
    return _with_reduced_axes(result, arg, axes)


def _moment(
    record: str,
    builder: Builder,
    arg: Tensor,
    *,
    dims: list[int],
    correction: int = 1,
    keepdim: bool = False,
) -> Tensor:
    if category(arg.dtype) < FLOATING:
        raise Unreadable("nvFuser truncates the mean of integers, unlike eager. Cast to a float.")
    if arg.dtype in HALF:
        arg = builder.cast(arg, "float32")
    return builder.emit(record, arg, dims=_axes(arg, dims), correction=correction, keepdim=keepdim)


def _var_mean(
    builder: Builder, arg: Tensor, *, dims: list[int], correction: int = 1, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    variance, mean = (
        _moment(record, builder, arg, dims=dims, correction=correction, keepdim=keepdim)
        for record in ("var_mean_var", "var_mean_mean")
    )
    return variance, _with_reduced_axes(mean, arg, _axes(arg, dims))


def _welford(builder: Builder, arg: Tensor, *, dims: list[int]) -> tuple[Tensor, ...]:
    axes = _axes(arg, dims)
    count = Scalar(math.prod(arg.shape[axis] for axis in axes), "int64")
    variance, mean = _var_mean(builder, arg, dims=dims, correction=0)
    squares = builder.emit("mul", variance, count)
    results = [builder.cast(moment, arg.dtype) for moment in (mean, squares)]
    results.append(builder.filled(mean.shape, count, "int64"))
    return tuple(_with_reduced_axes(result, arg, axes) for result in results)


def _scan(record: str, builder: Builder, arg: Tensor, *, dim: int) -> Tensor:
    return builder.cast(builder.emit(record, arg, dim=arg.axis(dim)), arg.dtype)


def _argsort(
    builder: Builder, arg: Tensor, *, dim: int, descending: bool = False, stable: bool = False
) -> Tensor:
    ranking = builder.emit("argsort", arg, dim=arg.axis(dim), descending=descending)
    if not stable:
        builder.caveats[ranking.name] = _TIES
    return ranking


def _topk(
    builder: Builder,
    arg: Tensor,
    k: Any,
    *,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = False,
) -> tuple[Tensor, Tensor]:
    count, axis = integer(k), arg.axis(dim)
    if not sorted and count > 1:
        raise Unreadable("with sorted=False the order of the results is open. Pass sorted=True.")
    ranking = _argsort(builder, arg, dim=axis, descending=largest)
    return (
        builder.emit("topk", arg, k=count, dim=axis, largest=largest),
        builder.emit("slice", ranking, dim=axis, start=0, stop=count, step=1),
    )


def _matmul(builder: Builder, arg1: Tensor, arg2: Tensor) -> Tensor:
    return replace(builder.emit("matmul", arg1, arg2), reduced=arg1.shape[-1] != 1)


def _linear(builder: Builder, arg1: Tensor, arg2: Tensor, *, bias: Tensor | None = None) -> Tensor:
    return builder.emit("linear", arg1, arg2, *([] if bias is None else [bias]))


COMBINATIONS: dict[str, Callable[..., Any]] = {
    "sum": functools.partial(_reduce, "sum"),
    "prod": functools.partial(_reduce, "prod"),
    "max": functools.partial(_reduce, "amax"),
    "min": functools.partial(_reduce, "amin"),
    "var": functools.partial(_moment, "var"),
    "var_mean": _var_mean,
    "welford": _welford,
    **{op: functools.partial(_scan, op) for op in ("cumsum", "cumprod", "cummax", "cummin")},
    "argsort": _argsort,
    "topk": _topk,
    "matmul": _matmul,
    "linear": _linear,
}
