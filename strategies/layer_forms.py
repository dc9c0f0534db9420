"""How layers, losses and foreach ops draw their operands and attributes."""

import math
from collections.abc import Collection

from fusecheck.eager.defined import overlap
from fusecheck.ir.case import Attribute, Values
from fusecheck.ir.dtypes import HALF
from fusecheck.ops.record import Op
from fusecheck.strategies.builder import Builder, Value
from fusecheck.strategies.operands import axis, index, partner, subject, with_size

_POSITIVE = Values("real", low=1, high=8)


def _activations(b: Builder, op: Op, ranks: Collection[int] = range(1, 6)) -> Value:
    """A layer's first operand: not empty, and brought to one of `ranks` by a view if need be."""
    if b.focus is None and not b.values:
        rank = b.choose.pick([rank for rank in ranks if rank <= 4])
        b.focus = b.new_input(b.shape(rank)[-rank:], b.dtype(op.dtypes))
    x = subject(b, op, 1, lambda value: value.tensor.numel() > 0)
    if x.rank > max(ranks):
        return b.emit("flatten", x, start=0, end=x.rank - max(ranks))
    while x.rank < min(ranks):
        x = b.emit("unsqueeze", x, dim=0)
    return x


def _like(b: Builder, x: Value, shape: tuple[int, ...], dtype: str = "") -> Value:
    """A tensor of that shape, by default with the dtype of `x`."""
    return partner(b, x, {dtype or x.dtype}, shape=shape)


def _parameters(
    b: Builder, op: Op, x: Value, shape: tuple[int, ...], dtype: str = ""
) -> list[Value]:
    """Mostly all of the op's optional operands, such as a weight and a bias."""
    count = op.optional if b.choose.chance(0.5) else b.choose.integer(0, op.optional)
    return [_like(b, x, shape, dtype) for _ in range(count)]


def _divisor(b: Builder, size: int) -> int:
    return b.choose.pick([n for n in range(1, 9) if size % n == 0])


def layer_norm(b: Builder, op: Op) -> Value:
    x = _activations(b, op)
    dim = x.rank - 1 if b.choose.chance(0.5) else axis(b, x)
    return b.emit(op.name, x, *_parameters(b, op, x, x.shape[dim:]), dim=dim)


def group_norm(b: Builder, op: Op) -> Value:
    x = _activations(b, op, range(2, 6))
    return b.emit(op.name, x, *_parameters(b, op, x, x.shape[1:2]), groups=_divisor(b, x.shape[1]))


def batch_norm(b: Builder, op: Op) -> Value:
    x = _activations(b, op, range(2, 6))
    # Mixed precision keeps a half-type layer's vectors in float32.
    dtype, shape = "float32" if x.dtype in HALF and b.choose.chance(0.5) else x.dtype, x.shape[1:2]
    affine = _parameters(b, op, x, shape, dtype)
    mean = _target(b, [x, *affine], {dtype}, shape) if op.updates else _like(b, x, shape, dtype)
    variance = b.new_input(shape, dtype, _POSITIVE, writable=bool(op.updates))
    return b.emit(op.name, x, mean, variance, *affine)


def _target(
    b: Builder, others: list[Value], dtypes: Collection[str], shape: tuple[int, ...] | None = None
) -> Value:
    """A tensor that an op may write while it reads or writes `others`."""

    def fits(value: Value) -> bool:
        usable = value.writable and value.dtype in dtypes and shape in (None, value.shape)
        return usable and not any(overlap(value.tensor, other.tensor) for other in others)

    found = b.existing(fits) if b.choose.chance(0.6) else None
    return found or b.new_input(
        b.shape() if shape is None else shape, b.dtype(dtypes), writable=True
    )


def _planes(b: Builder, op: Op) -> tuple[Value, tuple[int, ...]]:
    """Channels of planes, with or without a batch axis, and the sizes of one plane."""
    axes = op.spatial_axes
    x = _activations(b, op, (axes + 2,) if b.choose.chance(0.6) else (axes + 1, axes + 2))
    return x, x.shape[-axes:]


def _window(b: Builder, plane: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    kernel = tuple(b.choose.integer(1, min(size + 1, 4)) for size in plane)
    padding = tuple(
        max(b.choose.integer(0, k // 2), k - size) for k, size in zip(kernel, plane, strict=True)
    )
    stride = tuple(b.choose.pick((1, 2, k, 3)) for k in kernel)
    return {"kernel": kernel, "stride": stride, "padding": padding}


def _flags(b: Builder, op: Op) -> dict[str, Attribute]:
    names = (name for name in sorted(op.attributes) if op.attribute_type(name) == "flag")
    return {name: b.choose.chance(0.5) for name in names}


def convolution(b: Builder, op: Op) -> Value:
    x, plane = _planes(b, op)
    window, channels = _window(b, plane), x.shape[-len(plane) - 1]
    kernel, groups = window.pop("kernel"), _divisor(b, channels) if b.choose.chance(0.3) else 1
    room = zip(kernel, plane, strict=True)
    dilation = tuple(2 if 2 * k - 1 <= size and b.choose.chance(0.2) else 1 for k, size in room)
    filters = groups * b.choose.integer(1, 2) if groups > 1 else min(b.size(), 33) or 1
    weight = _like(b, x, (filters, channels // groups, *kernel))
    bias = _parameters(b, op, x, (filters,))
    return b.emit(op.name, x, weight, *bias, **window, dilation=dilation, groups=groups)


def pool(b: Builder, op: Op) -> Value:
    x, plane = _planes(b, op)
    return b.emit(op.name, x, **_window(b, plane), **_flags(b, op))


def adaptive_pool(b: Builder, op: Op) -> Value:
    x, plane = _planes(b, op)
    return b.emit(op.name, x, output_size=tuple(b.choose.integer(1, min(n + 1, 7)) for n in plane))


def interpolate(b: Builder, op: Op) -> Value:
    return b.emit(op.name, _activations(b, op, (op.spatial_axes + 2,)), **_flags(b, op))


def attention(b: Builder, op: Op) -> Value:
    # Only tensors with a batch and heads reach the fused kernels.
    query = _activations(b, op, (4,) if b.choose.chance(0.6) else (2, 3, 4))
    length = query.shape[-2] if b.choose.chance(0.5) else b.size() or 1
    shape = with_size(query.shape, query.rank - 2, length)
    key = _like(b, query, shape)
    value = _like(b, query, shape if b.choose.chance(0.8) else (*shape[:-1], b.size() or 1))
    kind = b.choose.weighted({"none": 2, "causal": 2, "bool": 2, "float": 1, "hiding": 1})
    if kind in ("none", "causal"):
        return b.emit(op.name, query, key, value, is_causal=kind == "causal")
    shape = (*query.shape[:-1], length)[0 if b.choose.chance(0.5) else -2 :]
    mask = _like(b, query, shape, "bool" if kind == "bool" else "")
    if kind == "hiding":
        mask = b.emit("masked_fill", mask, _like(b, query, shape, "bool"), -math.inf)
    return b.emit(op.name, query, key, value, mask, is_causal=False)


def elementwise_loss(b: Builder, op: Op) -> Value:
    x = _activations(b, op)
    return b.emit(op.name, x, _like(b, x, x.shape))


def class_loss(b: Builder, op: Op) -> Value:
    x = _activations(b, op, range(2, 6))
    classes = x.shape[1]
    target = index(b, (x.shape[0], *x.shape[2:]), classes)
    weight = [b.new_input((classes,), x.dtype, _POSITIVE)] if b.choose.chance(0.4) else []
    ignored = b.choose.integer(0, classes - 1) if b.choose.chance(0.4) else -100
    return b.emit(op.name, x, target, *weight, ignore_index=ignored)


def foreach(b: Builder, op: Op) -> Value:
    first = subject(b, op, accept=lambda value: value.writable or not op.updates)
    # Lists of one dtype take the fast path, and mixed ones do not.
    dtypes = {first.dtype} if b.choose.chance(0.8) else op.dtypes
    heads = [first, _target(b, [first], dtypes)]
    others = []
    for position in range(len(heads), op.arity or 0):
        head = heads[position % len(heads)]
        other = _like(b, head, head.shape)
        if op.updates and any(overlap(other.tensor, each.tensor) for each in heads):
            other = b.new_input(head.shape, head.dtype)
        others.append(other)
    return b.emit(op.name, *heads, *others)
