"""PyTorch's spellings of views, subscripts included."""

from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import dtype_name
from fusecheck.eager.tracing.recorder import Declined, Recorder, axis, spelled, whole_numbers

# ATen's way to leave a slice open.
_NO_END = 2**63 - 1
_WHOLE_AXIS = slice(None)


def window(start: Any, stop: Any, step: Any) -> dict[str, Any]:
    start, end, step = whole_numbers(start or 0, _NO_END if stop is None else stop, step or 1)
    return {"start": start, "stop": None if end >= _NO_END else end, "step": step}


@spelled("alias", "detach", "data", "cpu", "positive")
def _alias(r: Recorder, x: Tensor) -> Tensor:
    return r.alias(x)


@spelled("permute")
def _permute(r: Recorder, x: Tensor, *order: Any, dims: Any = ()) -> Tensor:
    given = whole_numbers(*(order or [dims]))
    return r.emit("permute", x, dims=tuple(axis(dim, x.ndim) for dim in given))


@spelled("T", "t")
def _reversed_axes(r: Recorder, x: Tensor) -> Tensor:
    return r.emit("permute", x, dims=tuple(reversed(range(x.ndim))))


@spelled("transpose")
def _transpose(r: Recorder, x: Tensor, dim0: int, dim1: int) -> Tensor:
    return r.emit("transpose", x, dim0=axis(dim0, x.ndim), dim1=axis(dim1, x.ndim))


@spelled("reshape", "view", "_unsafe_view")
def _reshape(r: Recorder, x: Tensor, *sizes: Any, shape: Any = ()) -> Tensor:
    if sizes and isinstance(sizes[0], torch.dtype):
        if sizes[0].itemsize != x.element_size() or sizes[0].is_complex or x.is_complex():
            raise Declined
        return r.emit("bitcast", x, dtype=dtype_name(sizes[0]))
    return r.emit("reshape", x, shape=whole_numbers(*(sizes or [shape])))


@spelled("flatten")
def _flatten(r: Recorder, x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    return r.emit("flatten", x, start=axis(start_dim, x.ndim), end=axis(end_dim, x.ndim))


@spelled("unflatten")
def _unflatten(r: Recorder, x: Tensor, dim: int, sizes: Any) -> Tensor:
    return r.emit("unflatten", x, dim=axis(dim, x.ndim), shape=whole_numbers(sizes))


@spelled("expand", "broadcast_to")
def _expand(r: Recorder, x: Tensor, *sizes: Any, size: Any = ()) -> Tensor:
    return r.emit("expand", x, shape=whole_numbers(*(sizes or [size])))


@spelled("squeeze")
def _squeeze(r: Recorder, x: Tensor, dim: Any = None) -> Tensor:
    asked = range(x.ndim) if dim is None else [axis(d, x.ndim) for d in whole_numbers(dim)]
    for each in sorted(asked, reverse=True):
        if x.ndim and x.shape[each] == 1:
            x = r.emit("squeeze", x, dim=each)
    return r.alias(x)


@spelled("unsqueeze")
def _unsqueeze(r: Recorder, x: Tensor, dim: int) -> Tensor:
    return r.emit("unsqueeze", x, dim=axis(dim, x.ndim + 1))


@spelled("unfold")
def _unfold(r: Recorder, x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    return r.emit("unfold", x, dim=axis(dimension, x.ndim), size=size, step=step)


@spelled("diagonal")
def _diagonal(r: Recorder, x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return r.emit("diagonal", x, offset=offset, dim0=axis(dim1, x.ndim), dim1=axis(dim2, x.ndim))


@spelled("as_strided")
def _as_strided(
    r: Recorder, x: Tensor, size: Any, stride: Any, storage_offset: Any = None
) -> Tensor:
    ahead = 0 if storage_offset is None else storage_offset - x.storage_offset()
    if ahead < 0:
        raise Declined
    if ahead:
        # The record keeps its operand's offset, so move that first.
        x = _slice(r, r.emit("as_strided", x, shape=(ahead + 1,), strides=(1,)), 0, ahead)
    return r.emit("as_strided", x, shape=whole_numbers(size), strides=whole_numbers(stride))


@spelled("slice")
def _slice(
    r: Recorder, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Tensor:
    attrs = window(start, end, step)
    op = "slice" if attrs["step"] == 1 else "stepped_slice"
    return r.emit(op, x, dim=axis(dim, x.ndim), **attrs)


@spelled("select")
def _select(r: Recorder, x: Tensor, dim: int, index: int) -> Tensor:
    return r.emit("select", x, dim=axis(dim, x.ndim), index=whole_numbers(index)[0])


@spelled("split", "split_with_sizes", "unsafe_split")
def _split(r: Recorder, x: Tensor, split_size: Any, dim: int = 0) -> list[Tensor]:
    pieces, start = [], 0
    for piece in x.split(split_size, dim):
        pieces.append(r.dropped_if_unused(_slice(r, x, dim, start, start + piece.shape[dim])))
        start += piece.shape[dim]
    return pieces


@spelled("unbind")
def _unbind(r: Recorder, x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(r.dropped_if_unused(_select(r, x, dim, i)) for i in range(x.shape[dim]))


def _basic_items(x: Tensor, subscript: Any) -> list[Any]:
    """The subscript with its ellipsis spelled out. Tensor and list indices are left to ATen."""
    items = list(subscript) if isinstance(subscript, tuple) else [subscript]
    if not all(item is None or item is ... or type(item) in (int, slice) for item in items):
        raise Declined
    if ... in items:
        at, named = items.index(...), sum(type(item) in (int, slice) for item in items)
        items[at : at + 1] = [_WHOLE_AXIS] * (x.ndim - named)
    return items


@spelled("__getitem__")
def _subscripted(r: Recorder, x: Tensor, subscript: Any) -> Tensor:
    view, dim = x, 0
    for item in _basic_items(x, subscript):
        if item is None:
            view = _unsqueeze(r, view, dim)
        elif isinstance(item, int):
            view = _select(r, view, dim, item)
            continue
        elif item != _WHOLE_AXIS:
            view = _slice(r, view, dim, item.start, item.stop, item.step)
        dim += 1
    return _slice(r, x, dim - 1) if view is x and dim else r.alias(view)


@spelled("__setitem__")
def _assigned(r: Recorder, x: Tensor, subscript: Any, value: Any) -> None:
    if isinstance(subscript, Tensor) and subscript.ndim == 1 and subscript.dtype == torch.int64:
        if not isinstance(value, Tensor) or (subscript < 0).any():
            raise Declined
        r.emit("assign_index", x, subscript, value)
        return
    items = _basic_items(x, subscript)
    if not isinstance(value, Tensor):
        r.emit("fill_", _subscripted(r, x, subscript), value)
        return
    # Unlike copy_, an assignment drops the value's spare leading axes.
    while value.ndim > x[subscript].ndim:
        value = r.emit("squeeze", value, dim=0)
    cuts = [dim for dim, item in enumerate(items) if item != _WHOLE_AXIS] or [len(items) - 1]
    if items and len(cuts) == 1 and isinstance(cut := items[cuts[0]], slice):
        r.emit("assign_slice", x, value, dim=cuts[0], **window(cut.start, cut.stop, cut.step))
    else:
        r.emit("copy_", _subscripted(r, x, subscript), value)
