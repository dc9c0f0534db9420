"""nvFuser's view, indexing and factory ops as records. See signatures.py for the parameters."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from fusecheck.ir.dtypes import HALF
from fusecheck.readers.nvfuser.builder import (
    Builder,
    Scalar,
    Tensor,
    as_value,
    integer,
    tensor_dtype,
)
from fusecheck.readers.nvfuser.steps import DataType, Unreadable


def _size(_: Builder, arg: Tensor, *, dim: int) -> Scalar:
    return Scalar(arg.shape[arg.axis(dim)], "int64", size_of=(arg, arg.axis(dim)))


def _shape(builder: Builder, arg: Tensor) -> tuple[Scalar, ...]:
    return tuple(_size(builder, arg, dim=axis) for axis in range(arg.rank))


def _shape_owner(shape: list[Any]) -> Tensor | None:
    """The tensor whose whole shape this is. Naming it keeps the program valid at other sizes."""
    origins = [entry.size_of if isinstance(entry, Scalar) else None for entry in shape]
    if not origins or origins[0] is None:
        return None
    owner = origins[0][0]
    return owner if origins == [(owner, axis) for axis in range(owner.rank)] else None


def _require_entry_per_axis(tensor: Tensor, entries: list[Any]) -> None:
    if len(entries) != tensor.rank:
        raise Unreadable(
            f"{len(entries)} entries are given for shape {tensor.shape}. Give one for each axis."
        )


def _broadcast(builder: Builder, arg: Tensor, *, is_broadcast_dim: list[bool]) -> Tensor:
    _require_entry_per_axis(arg, [new for new in is_broadcast_dim if not new])
    for axis, new in enumerate(is_broadcast_dim):
        if new:
            arg = builder.emit("unsqueeze", arg, dim=axis)
    return arg


def _expand(builder: Builder, arg: Tensor, *, shape: list[Any]) -> Tensor:
    while arg.rank < len(shape):
        arg = builder.emit("unsqueeze", arg, dim=0)
    _require_entry_per_axis(arg, shape)
    sizes = tuple(
        own if asked == -1 else asked
        for own, asked in zip(arg.shape, map(integer, shape), strict=True)
    )
    if sizes == arg.shape:
        return arg
    if owner := _shape_owner(shape):
        return builder.emit("expand_as", arg, owner)
    return builder.emit("expand", arg, shape=sizes)


def _broadcast_in_dim(
    builder: Builder, arg: Tensor, *, shape: list[Any], broadcast_dims: list[int]
) -> Tensor:
    kept = {dim + len(shape) if dim < 0 else dim for dim in broadcast_dims}
    flags = [axis not in kept for axis in range(len(shape))]
    return _expand(builder, _broadcast(builder, arg, is_broadcast_dim=flags), shape=shape)


def _reshape(builder: Builder, arg: Tensor, *, new_shape: list[Any]) -> Tensor:
    if owner := _shape_owner(new_shape):
        return builder.emit("reshape_as", arg, owner)
    return builder.emit("reshape", arg, shape=tuple(map(integer, new_shape)))


def _permute(builder: Builder, arg: Tensor, *, dims: list[int]) -> Tensor:
    return builder.emit("permute", arg, dims=tuple(map(arg.axis, dims)))


def _squeeze(
    builder: Builder, arg: Tensor, *, dims: list[int], squeeze_expanded: bool = False
) -> Tensor:
    for axis in sorted(map(arg.axis, dims), reverse=True):
        if arg.shape[axis] == 1:
            arg = builder.emit("squeeze", arg, dim=axis)
        elif squeeze_expanded:
            arg = builder.emit("select", arg, dim=axis, index=0)
        else:
            raise Unreadable(f"axis {axis} of shape {arg.shape} is not of size 1. Mend the axis.")
    return arg


def _slice(
    builder: Builder,
    arg: Tensor,
    *,
    start_indices: list[Any],
    end_indices: list[Any],
    strides: list[Any] | None = None,
    manual_normalization: bool = False,
) -> Tensor:
    steps = [1] * arg.rank if strides is None else strides
    for entries in (start_indices, end_indices, steps):
        _require_entry_per_axis(arg, entries)
    for axis, bounds in enumerate(zip(start_indices, end_indices, steps, strict=True)):
        start, stop, step = slice(*map(integer, bounds)).indices(arg.shape[axis])
        if (start, stop, step) != (0, arg.shape[axis], 1):
            op = "slice" if step == 1 else "stepped_slice"
            arg = builder.emit(op, arg, dim=axis, start=start, stop=max(start, stop), step=step)
    return arg


def _stride_order(builder: Builder, arg: Tensor, *, stride_order: list[int]) -> Tensor:
    if not stride_order:
        return builder.emit("clone", arg)
    _require_entry_per_axis(arg, stride_order)
    # The record permutes, so the axes are first put in memory order for it to restore.
    places = tuple(arg.rank - 1 - arg.axis(order) for order in stride_order)
    outermost_first = sorted(range(arg.rank), key=places.__getitem__)
    if outermost_first != sorted(outermost_first):
        arg = _permute(builder, arg, dims=outermost_first)
    return builder.emit("stride_order", arg, dims=places)


def _pad(builder: Builder, arg: Tensor, pad_widths: list[Any], value: Any = None) -> Tensor:
    fill = builder.converted(as_value(0 if value is None else value), arg.dtype)
    padded = builder.emit("pad", arg, fill, widths=tuple(map(integer, pad_widths)))
    return replace(padded, unpadded=arg)


def _cat(
    builder: Builder, tensors: list[Tensor], *, dim: int = 0, manual_padding: bool = False
) -> Tensor:
    if manual_padding:
        # nvFuser prints a cat as one pad for each part, and a cat that only merges them.
        parts = [tensor.unpadded for tensor in tensors if tensor.unpadded is not None]
        if len(parts) != len(tensors):
            raise Unreadable("manual_padding needs the results of pads. Set it to False.")
        tensors = parts
    return builder.emit("cat", *tensors, dim=tensors[0].axis(dim))


def _triu(builder: Builder, arg: Tensor, *, diagonal: int = 0) -> Tensor:
    return builder.emit("triu", arg, diagonal=integer(diagonal))


def _select(builder: Builder, arg: Tensor, index: Scalar, *, dim: int) -> Tensor:
    return builder.emit("select", arg, dim=arg.axis(dim), index=integer(index))


def _indexed(record: str, builder: Builder, arg: Tensor, index: Tensor, *, dim: int) -> Tensor:
    if record == "index_select" and index.rank > 1:
        # nvFuser prints the index after it has broadcast it to the operand's rank.
        index = builder.emit("reshape", index, shape=(-1,))
    return builder.emit(record, arg, builder.cast(index, "int64"), dim=arg.axis(dim))


def _scatter(builder: Builder, arg: Tensor, index: Tensor, src: Any, *, dim: int) -> Tensor:
    if isinstance(src, Scalar):
        src = builder.filled(index.shape, src, arg.dtype)
    return builder.emit("scatter", arg, builder.cast(index, "int64"), src, dim=arg.axis(dim))


def _embedding(
    builder: Builder,
    input: Tensor,
    weight: Tensor,
    *,
    padding_idx: Any = None,
    max_norm: Any = None,
    norm_type: Any = None,
    scale_grad_by_freq: Any = None,
    sparse: Any = None,
) -> Tensor:
    # The other options only change the gradient.
    if max_norm is not None:
        raise Unreadable("max_norm cannot be read. Try the script without it.")
    return builder.emit("embedding", weight, builder.cast(input, "int64"))


def _full(builder: Builder, *, shape: list[Any], fill_value: Any, dtype: DataType) -> Tensor:
    fill = as_value(fill_value)
    if not isinstance(fill, Scalar):
        raise Unreadable("the fill value is a tensor. Give a scalar.")
    return builder.filled(tuple(map(integer, shape)), fill, tensor_dtype(dtype))


def _iota(
    builder: Builder,
    length: Any,
    start: Any = None,
    step: Any = None,
    *,
    dtype: DataType = DataType.Int,
) -> Tensor:
    count, name = integer(length), tensor_dtype(dtype)
    first, stride = (
        given.value if isinstance(given, Scalar) else default if given is None else given
        for given, default in ((start, 0), (step, 1))
    )
    made = "float32" if name in HALF else name
    if stride and first % 1 == stride % 1 == 0:
        first, stride = int(first), int(stride)
        ramp = builder.emit(
            "arange", start=first, stop=first + count * stride, step=stride, dtype=made
        )
    else:
        ramp = builder.emit("arange", start=0, stop=count, step=1, dtype=made)
        ramp = builder.emit("add", builder.emit("mul", ramp, as_value(stride)), as_value(first))
    return builder.cast(ramp, name)


MOVEMENTS: dict[str, Callable[..., Any]] = {
    "size": _size,
    "shape": _shape,
    "broadcast": _broadcast,
    "broadcast_in_dim": _broadcast_in_dim,
    "expand": _expand,
    "reshape": _reshape,
    "permute": _permute,
    "squeeze": _squeeze,
    "slice": _slice,
    "stride_order": _stride_order,
    "pad": _pad,
    "cat": _cat,
    "triu": _triu,
    "select": _select,
    "index_select": partial(_indexed, "index_select"),
    "gather": partial(_indexed, "gather"),
    "take_along_axis": partial(_indexed, "take_along_dim"),
    "scatter": _scatter,
    "embedding_fwd": _embedding,
    "full": _full,
    "iota": _iota,
}
