"""PyTorch's spellings of reductions, scans, sorts and matrix products."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.tracing.generic import record_generic
from fusecheck.eager.tracing.pointwise import cast
from fusecheck.eager.tracing.recorder import Declined, Recorder, axis, spelled, whole_numbers


def _axes(x: Tensor, dim: Any) -> tuple[int, ...]:
    given = () if dim is None else whole_numbers(dim)
    return tuple(axis(d, x.ndim) for d in given) or tuple(range(x.ndim))


@spelled("sum", "mean", "amax", "amin", by_name=True)
def _over_axes(
    op: str, r: Recorder, x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    dims = _axes(x, dim)
    return cast(r, r.emit(op, cast(r, x, dtype), dims=dims, keepdim=keepdim), dtype)


@spelled("prod", "any", "all", "argmax", "argmin", by_name=True)
def _over_one_axis(
    op: str, r: Recorder, x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    dims, rank = _axes(x, dim), x.ndim
    x = cast(r, x, dtype)
    if dim is None and rank != 1:
        x = r.emit(op, r.emit("reshape", x, shape=(-1,)), dim=0, keepdim=False)
        return cast(r, r.emit("reshape", x, shape=(1,) * rank) if keepdim else x, dtype)
    for each in sorted(dims, reverse=True):
        x = r.emit(op, x, dim=each, keepdim=keepdim)
    return cast(r, x, dtype)


@spelled("max", "min", by_name=True)
def _extremum(name: str, r: Recorder, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Tensor):
        return r.emit(f"{name}imum", x, dim)
    values = r.emit(f"a{name}", x, dims=_axes(x, dim), keepdim=keepdim)
    if dim is None:
        return values
    numbers = cast(r, x, torch.uint8) if x.dtype == torch.bool else x
    indices = r.emit(f"arg{name}", numbers, dim=axis(dim, x.ndim), keepdim=keepdim)
    return getattr(torch.return_types, name)(map(r.dropped_if_unused, (values, indices)))


def _indices(r: Recorder, op: Any, *args: Any) -> Tensor:
    """An op's second result, where its record has only the first."""
    values, indices = record_generic(r, op, args, {})
    r.dropped_if_unused(values)
    return r.dropped_if_unused(indices)


@spelled("cummax", "cummin", by_name=True)
def _running_extremum(op: str, r: Recorder, x: Tensor, dim: int) -> Any:
    values = r.emit(op, x, dim=axis(dim, x.ndim))
    indices = _indices(r, getattr(torch.ops.aten, op).default, x, dim)
    return getattr(torch.return_types, op)((values, indices))


@spelled("cumsum", "cumprod", "softmax", "log_softmax", by_name=True)
def _along(
    op: str, r: Recorder, x: Tensor, dim: int, dtype: Any = None, _stacklevel: int = 0
) -> Tensor:
    # ATen's _softmax has a flag in this place.
    dtype = torch.float32 if dtype is True else dtype or None
    return cast(r, r.emit(op, cast(r, x, dtype), dim=axis(dim, x.ndim)), dtype)


@spelled("var", "var_mean", by_name=True)
def _variance(
    name: str,
    r: Recorder,
    x: Tensor,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: Any = None,
) -> Any:
    correction = unbiased if correction is None else correction
    if isinstance(dim, bool) or correction != int(correction):
        raise Declined
    emit = partial(r.emit, dims=_axes(x, dim), correction=int(correction), keepdim=keepdim)
    if name == "var":
        return emit(name, x)
    return tuple(r.dropped_if_unused(emit(op, x)) for op in ("var_mean_var", "var_mean_mean"))


@spelled("topk")
def _topk(
    r: Recorder, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    if not sorted:
        raise Declined
    values = r.emit("topk", x, k=k, dim=axis(dim, x.ndim), largest=largest)
    indices = _indices(r, torch.ops.aten.topk.default, x, k, dim, largest)
    return torch.return_types.topk((values, indices))


@spelled("argsort")
def _argsort(
    r: Recorder, x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    if not stable:
        raise Declined
    return r.emit("argsort", x, dim=axis(dim, x.ndim), descending=descending)


@spelled("matmul", "mm", "bmm", "mv", "dot")
def _matmul(r: Recorder, x: Tensor, other: Tensor) -> Tensor:
    return r.emit("matmul", x, other)


@spelled("layer_norm")
def _layer_norm(
    r: Recorder, x: Tensor, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    if weight is not None or bias is not None:
        raise Declined
    return r.emit("aten.layer_norm", x, dim=x.ndim - len(shape), eps=eps)


@spelled("addmm")
def _addmm(r: Recorder, bias: Tensor, mat1: Tensor, mat2: Tensor) -> Tensor:
    return r.emit("linear", mat1, r.emit("permute", mat2, dims=(1, 0)), bias)


@spelled("linear")
def _linear(r: Recorder, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return r.emit("linear", x, weight, *([] if bias is None else [bias]))
