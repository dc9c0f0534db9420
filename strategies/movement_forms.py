"""How ops that join, pad, index and scatter draw their operands and attributes."""

from typing import Any

from fusecheck.eager.execute import op_function
from fusecheck.ir.case import make_node
from fusecheck.ops.record import Op
from fusecheck.strategies.builder import Builder, Value
from fusecheck.strategies.compute_forms import copy_dtypes
from fusecheck.strategies.operands import (
    apart_from,
    axis,
    distinct_index,
    index,
    number,
    partner,
    subject,
    with_size,
)
from fusecheck.strategies.view_forms import position, two_axes, window


def cat(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    dim = axis(b, x)
    parts = [x]
    for _ in range(b.choose.weighted({1: 3, 2: 1})):
        shape = with_size(x.shape, dim, b.size()) if b.choose.chance(0.4) else x.shape
        parts.append(x if b.choose.chance(0.2) else partner(b, x, {x.dtype}, shape=shape))
    return b.emit(op.name, *b.choose.shuffled(parts), dim=dim)


def stack(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    other = partner(b, x, {x.dtype}, shape=x.shape)
    return b.emit(op.name, x, other, dim=b.choose.integer(0, x.rank))


def pad(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    widths: list[int] = []
    for size in reversed(x.shape[-b.choose.integer(1, min(x.rank, 3)) :]):
        amounts = (0, 1, 2, 3, 4, -1) if size > 2 else (0, 1, 2, 3)
        widths += [b.choose.pick(amounts), b.choose.pick(amounts)]
    return b.emit(op.name, x, number(b, x.dtype), widths=tuple(widths))


def roll(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    return b.emit(op.name, x, shift=b.choose.pick((1, -1, 2)), dim=axis(b, x))


def repeat(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    counts = with_size((1,) * x.rank, axis(b, x), b.choose.integer(2, 3))
    return b.emit(op.name, x, counts=counts)


def triangle(b: Builder, op: Op) -> Value:
    return b.emit(op.name, subject(b, op, 2), diagonal=b.choose.pick((0, 1, -1)))


def _source(b: Builder, op: Op, x: Value, shape: tuple[int, ...]) -> Value:
    source = partner(b, x, {x.dtype}, shape=shape)
    return apart_from(b, source, x) if op.writes else source


def _view_shape(x: Value, view: str, attrs: dict[str, Any]) -> tuple[int, ...]:
    return tuple(op_function(make_node("view", view, "x", **attrs), "cpu")(x.tensor).shape)


def scatter_into_view(b: Builder, op: Op) -> Value:
    view = op.scatters_into
    x = subject(b, op, 2 if "dim1" in op.attributes else 1)
    if "step" in op.attributes:
        attrs = window(b, x, stepped=b.allows("stepped_slice") and b.choose.chance(0.2))
    else:
        attrs = position(b, x) if "index" in op.attributes else {"offset": 0, **two_axes(b, x)}
    return b.emit(op.name, x, _source(b, op, x, _view_shape(x, view, attrs)), **attrs)


def assign_slice(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    attrs = window(b, x, stepped=b.allows("stepped_slice") and b.choose.chance(0.2))
    shape, dim = _view_shape(x, "slice", attrs), attrs["dim"]
    donor = b.existing(lambda v: v.shape == x.shape and v.dtype in copy_dtypes(op, x))
    if donor and b.allows("slice") and b.choose.chance(0.6):
        # Some window of the same length, in another tensor or in this one.
        start = b.choose.pick((0, x.shape[dim] - shape[dim]))
        part = b.emit("slice", donor, dim=dim, start=start, stop=start + shape[dim], step=1)
        return b.emit(op.name, x, apart_from(b, part, x), **attrs)
    if "size-1" in b.swarm.layouts and b.choose.chance(0.4):
        shape = with_size(shape, axis(b, x), 1)
    return b.emit(op.name, x, _source(b, op, x, shape), **attrs)


def _count(b: Builder, size: int) -> int:
    """How many elements to pick from an axis of this size."""
    return b.choose.weighted({size: 3, 1: 2, b.size(): 2})


def index_select(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    dim = b.choose.integer(0, x.rank - 1)
    return b.emit(op.name, x, index(b, (_count(b, x.shape[dim]),), x.shape[dim]), dim=dim)


def gather(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    dim = axis(b, x)
    shape = with_size(x.shape, dim, _count(b, x.shape[dim]))
    return b.emit(op.name, x, index(b, shape, x.shape[dim]), dim=dim)


def embedding(b: Builder, op: Op) -> Value:
    x = subject(b, op, 2, lambda value: value.rank == 2)
    return b.emit(op.name, x, index(b, b.shape(1)[:2], x.shape[0]))


def scatter(b: Builder, op: Op) -> Value:
    """scatter, index_copy and index_put, which differ in the shape of the index."""
    x = subject(b, op, 1)
    attrs = {"dim": axis(b, x)} if "dim" in op.attributes else {}
    dim = attrs.get("dim", 0)
    size = x.shape[dim]
    shape = with_size(x.shape, dim, min(_count(b, size), size))
    source = _source(b, op, x, shape)
    if op.vector_index:
        shape, dim = (shape[dim],), 0
    where = distinct_index(b, shape, dim, size)
    return b.emit(op.name, x, where, source, **attrs)
