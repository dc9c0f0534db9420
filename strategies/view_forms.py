"""How views draw their operands and attributes."""

import math
from typing import Any

from fusecheck.eager.arguments import layout_of
from fusecheck.ir.layout import dense_layout
from fusecheck.ops.record import Op
from fusecheck.strategies.builder import Builder, DeadEnd, Value
from fusecheck.strategies.operands import axis, broadcasts_to, subject

_SAME_WIDTH = {"float32": "int32", "int32": "float32", "float64": "int64", "int64": "float64"}


def permute(b: Builder, op: Op) -> Value:
    x = subject(b, op, 2)
    return b.emit(op.name, x, dims=tuple(b.choose.shuffled(reversed(range(x.rank)))))


def two_axes(b: Builder, x: Value) -> dict[str, Any]:
    first, second = sorted(b.choose.shuffled(range(x.rank))[:2])
    return {"dim0": first, "dim1": second}


def transpose(b: Builder, op: Op) -> Value:
    x = subject(b, op, 2)
    return b.emit(op.name, x, **two_axes(b, x))


def _factor(b: Builder, size: int) -> int:
    return b.choose.pick([n for n in range(2, min(size, 65)) if size % n == 0] or [1])


def reshape(b: Builder, op: Op) -> Value:
    x, choose = subject(b, op), b.choose
    shape = list(x.shape) or [1]
    for _ in range(choose.integer(1, 2)):
        dim = choose.integer(0, len(shape) - 1)
        change = choose.weighted({"merge": 4, "split": 3, "add": 1, "drop": 1, "shuffle": 1})
        if change == "merge":
            shape[dim : dim + 2] = [math.prod(shape[dim : dim + 2])]
        elif change == "split":
            factor = _factor(b, shape[dim])
            shape[dim : dim + 1] = [shape[dim] // factor, factor]
        elif change == "add":
            shape.insert(dim, 1)
        elif change == "drop":
            shape = [size for size in shape if size != 1] or [1]
        else:
            shape = choose.shuffled(shape)
    if 0 not in shape and choose.chance(0.5):
        shape[choose.integer(0, len(shape) - 1)] = -1
    return b.emit(op.name, x, shape=tuple(shape))


def reshape_as(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    like = b.existing(lambda v: v.shape != x.shape and v.tensor.numel() == x.tensor.numel())
    return b.emit(op.name, x, like or b.new_input(x.shape[::-1], x.dtype))


def flatten(b: Builder, op: Op) -> Value:
    x = subject(b, op, 2)
    start = b.choose.integer(0, x.rank - 2)
    return b.emit(op.name, x, start=start, end=b.choose.integer(start + 1, x.rank - 1))


def unflatten(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1, lambda value: value.tensor.numel() > 0)
    dim = axis(b, x)
    factor = _factor(b, x.shape[dim])
    return b.emit(op.name, x, dim=dim, shape=b.choose.pick(((-1, factor), (factor, -1))))


def window(b: Builder, x: Value, *, stepped: bool = False) -> dict[str, Any]:
    """The attributes of a slice of `x`. Open and negative ends suit more than one size."""
    choose, dim = b.choose, axis(b, x)
    size = x.shape[dim]
    cut = choose.pick((1, 2, size // 2, size // 3)) if size > 1 else 0
    cut = min(max(cut, 1), size - 1) if size > 1 else 0
    first = choose.integer(0, max(size - 1, 0))
    windows: dict[tuple[int, int | None], float] = {
        (cut, None): 4,
        (0, -cut or None): 3,
        (0, cut or None): 2,
        (-cut, None): 1,
        (first, choose.integer(first + 1, max(size, 1))): 3,
    }
    windows.setdefault((0, None), 0.7)
    if "empty" in b.swarm.layouts:
        windows[first, first] = 3
    start, stop = choose.weighted(windows)
    step = choose.integer(2, 3) if stepped else 1
    return {"dim": dim, "start": start, "stop": stop, "step": step}


def plain_slice(b: Builder, op: Op, *, stepped: bool = False) -> Value:
    x = subject(b, op, 1)
    return b.emit(op.name, x, **window(b, x, stepped=stepped))


def stepped_slice(b: Builder, op: Op) -> Value:
    return plain_slice(b, op, stepped=True)


def position(b: Builder, x: Value) -> dict[str, Any]:
    dim = axis(b, x)
    if not x.shape[dim]:
        raise DeadEnd
    return {"dim": dim, "index": b.choose.pick((0, -1, b.choose.integer(0, x.shape[dim] - 1)))}


def select(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    return b.emit(op.name, x, **position(b, x))


def expand(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    if 1 not in x.shape and b.allows("unsqueeze") and b.choose.chance(0.6):
        x = b.emit("unsqueeze", x, dim=b.choose.integer(0, x.rank))
    shape = tuple(b.size() if size == 1 and not b.choose.chance(0.2) else -1 for size in x.shape)
    if 1 not in x.shape or b.choose.chance(0.15):
        shape = (b.size(), *shape)
    return b.emit(op.name, x, shape=shape)


def expand_as(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    like = b.existing(lambda v: v.shape != x.shape and broadcasts_to(x.shape, v.shape))
    return b.emit(op.name, x, like or b.new_input((b.size(), *x.shape), x.dtype))


def squeeze(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1, lambda value: 1 in value.shape)
    return b.emit(op.name, x, dim=b.choose.pick([d for d, size in enumerate(x.shape) if size == 1]))


def unsqueeze(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    return b.emit(op.name, x, dim=b.choose.integer(0, x.rank))


def unfold(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1, lambda value: value.tensor.numel() > 1)
    dim = b.choose.pick([dim for dim, size in enumerate(x.shape) if size > 1])
    size = b.choose.integer(1, min(x.shape[dim], 3))
    return b.emit(op.name, x, dim=dim, size=size, step=b.choose.integer(1, size + 2))


def diagonal(b: Builder, op: Op) -> Value:
    x = subject(b, op, 2)
    return b.emit(op.name, x, offset=b.choose.pick((0, 1, -1)), **two_axes(b, x))


def as_strided(b: Builder, op: Op) -> Value:
    # Only within a contiguous input: no compiler promises the strides of anything else.
    def fits(value: Value) -> bool:
        dense = layout_of(value.tensor) == dense_layout(value.shape)
        return value.is_input and dense and value.tensor.numel() > 3

    x, choose = subject(b, op, 1, fits), b.choose
    last, shape, strides = x.tensor.numel() - 1, [], []
    for _ in range(choose.integer(1, 2)):
        stride = choose.integer(0, min(last, 5))
        size = min(b.size(), last // stride + 1) if stride else b.size()
        last -= max(size - 1, 0) * stride
        shape.append(size)
        strides.append(stride)
    return b.emit(op.name, x, shape=tuple(shape), strides=tuple(strides))


def bitcast(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    return b.emit(op.name, x, dtype=_SAME_WIDTH[x.dtype])
