"""PyTorch's spellings of the ops that join, pad, reorder, gather and scatter."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import dtype_name
from fusecheck.eager.tracing.recorder import Declined, Recorder, axis, spelled, whole_numbers
from fusecheck.eager.tracing.views import window


@spelled("cat")
def _cat(r: Recorder, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return r.emit("cat", *tensors, dim=axis(dim, max(tensor.ndim for tensor in tensors)))


@spelled("stack")
def _stack(r: Recorder, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return r.emit("stack", *tensors, dim=axis(dim, tensors[0].ndim + 1))


@spelled("pad")
def _pad(r: Recorder, x: Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Tensor:
    if mode != "constant":
        raise Declined
    return r.emit("pad", x, 0 if value is None else value, widths=whole_numbers(pad))


@spelled("constant_pad_nd")
def _constant_pad(r: Recorder, x: Tensor, pad: Any, value: Any = 0) -> Tensor:
    return _pad(r, x, pad, value=value)


@spelled("flip")
def _flip(r: Recorder, x: Tensor, *axes: Any, dims: Any = ()) -> Tensor:
    flipped = x
    for dim in whole_numbers(*(axes or [dims])):
        flipped = r.emit("flip", flipped, dim=axis(dim, x.ndim))
    return r.emit("clone", x) if flipped is x else flipped


@spelled("roll")
def _roll(r: Recorder, x: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    if not whole_numbers(dims):
        return r.emit("reshape_as", _roll(r, r.emit("reshape", x, shape=(-1,)), shifts, 0), x)
    for shift, dim in zip(whole_numbers(shifts), whole_numbers(dims), strict=True):
        x = r.emit("roll", x, shift=shift, dim=axis(dim, x.ndim))
    return x


@spelled("repeat")
def _repeat(r: Recorder, x: Tensor, *counts: Any, repeats: Any = ()) -> Tensor:
    return r.emit("repeat", x, counts=whole_numbers(*(counts or [repeats])))


@spelled("triu", "tril", by_name=True)
def _triangle(op: str, r: Recorder, x: Tensor, diagonal: int = 0) -> Tensor:
    return r.emit(op, x, diagonal=diagonal)


@spelled("slice_scatter")
def _slice_scatter(
    r: Recorder,
    x: Tensor,
    src: Tensor,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Tensor:
    return r.emit("slice_scatter", x, src, dim=axis(dim, x.ndim), **window(start, end, step))


@spelled("select_scatter")
def _select_scatter(r: Recorder, x: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return r.emit("select_scatter", x, src, dim=axis(dim, x.ndim), index=index)


@spelled("diagonal_scatter")
def _diagonal_scatter(
    r: Recorder, x: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    first, second = axis(dim1, x.ndim), axis(dim2, x.ndim)
    return r.emit("diagonal_scatter", x, src, offset=offset, dim0=first, dim1=second)


@spelled("index_select", "gather", by_name=True)
def _picked(op: str, r: Recorder, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return r.emit(op, x, index, dim=axis(dim, x.ndim))


@spelled("take_along_dim")
def _take_along_dim(r: Recorder, x: Tensor, indices: Tensor, dim: Any = None) -> Tensor:
    return r.emit("take_along_dim", x, indices, dim=axis(dim, x.ndim))


@spelled("scatter")
def _scatter(r: Recorder, x: Tensor, dim: int, index: Tensor, src: Any) -> Tensor:
    if not isinstance(src, Tensor):
        src = r.emit("full", src, shape=tuple(index.shape), dtype=dtype_name(x.dtype))
    return r.emit("scatter", x, index, src, dim=axis(dim, x.ndim))


@spelled("index_copy")
def _index_copy(r: Recorder, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return r.emit("index_copy", x, index, source, dim=axis(dim, x.ndim))


@spelled("index_fill")
def _index_fill(r: Recorder, x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    shape = list(x.shape)
    shape[dim] = index.numel()
    filled = r.emit("full", value, shape=tuple(shape), dtype=dtype_name(x.dtype))
    return _index_copy(r, x, dim, index, filled)


def _only_index(indices: Sequence[Tensor | None]) -> tuple[int, Tensor]:
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) != 1 or (given[0][1] < 0).any():
        raise Declined
    return given[0]


@spelled("index")
def _index(r: Recorder, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    dim, index = _only_index(indices)
    if index.dtype in (torch.bool, torch.uint8) or not index.ndim:
        raise Declined
    if index.ndim == 1:
        return _picked("index_select", r, x, dim, index)
    picked = _picked("index_select", r, x, dim, r.emit("reshape", index, shape=(-1,)))
    return r.emit("unflatten", picked, dim=dim, shape=tuple(index.shape))


@spelled("index_put")
def _index_put(
    r: Recorder, x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False
) -> Tensor:
    dim, index = _only_index(indices)
    if accumulate:
        raise Declined
    if index.dtype == torch.bool and not values.ndim:
        for _ in range(x.ndim - dim - index.ndim):
            index = r.emit("unsqueeze", index, dim=index.ndim)
        return r.emit("where", index, values, x)
    if index.dtype == torch.bool or index.ndim != 1:
        raise Declined
    if not dim:
        return r.emit("index_put", x, index, values)
    shape = (*x.shape[:dim], len(index), *x.shape[dim + 1 :])
    return _index_copy(r, x, dim, index, r.emit("expand", values, shape=shape))


@spelled("embedding")
def _embedding(r: Recorder, weight: Tensor, indices: Tensor, *gradient_options: Any) -> Tensor:
    """ATen's embedding. torch.nn.functional's passes keywords, so it does not match this."""
    return r.emit("embedding", weight, indices)
