"""How pointwise ops, reductions and factories draw their operands and attributes."""

from fusecheck.ir.case import Attribute, Number
from fusecheck.ir.dtypes import COMPLEX, FLOAT, INT
from fusecheck.ops.record import Op
from fusecheck.strategies.builder import Builder, DeadEnd, Value
from fusecheck.strategies.operands import (
    axis,
    compatible_dtypes,
    mask,
    number,
    partner,
    second_operand,
    subject,
    within,
)


def _keeps_dtype(op: Op, x: Value) -> bool:
    """Whether `op` can apply to `x`: in place, it cannot store a float result in an integer."""
    return not (op.writes and op.ulps) or x.dtype in FLOAT


def unary(b: Builder, op: Op) -> Value:
    x = subject(
        b, op, accept=lambda v: _keeps_dtype(op, v) and (op.domain != "unit" or v.dtype in FLOAT)
    )
    return b.emit(op.name, within(b, x, op.domain))


def binary(b: Builder, op: Op, *, number_first: bool = False) -> Value:
    x = subject(b, op, accept=lambda value: _keeps_dtype(op, value))
    y = second_operand(b, op, x)
    may_swap = not op.writes and op.domain == "any" and (isinstance(y, Value) or number_first)
    return b.emit(op.name, *((y, x) if may_swap and b.choose.chance(0.3) else (x, y)))


def either_order(b: Builder, op: Op) -> Value:
    return binary(b, op, number_first=True)


def tensors(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    others = range(1, op.arity or 2)
    dtypes = compatible_dtypes(op, x)
    return b.emit(op.name, x, *(partner(b, x, dtypes, domain=op.domain) for _ in others))


def twins(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    return b.emit(op.name, x, partner(b, x, {x.dtype}, domain=op.domain))


def power(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    if x.dtype in INT or b.choose.chance(0.5):
        return b.emit(op.name, x, b.choose.pick((2, 3, 1, 0, 4)))
    base = within(b, x, "positive")
    if b.choose.chance(0.5):
        return b.emit(op.name, base, b.choose.pick((0.5, -1.0, -0.5, 1.5, -2.0)))
    return b.emit(op.name, base, partner(b, base, {x.dtype}, domain="small"))


def cast(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    dtypes = b.swarm.vocabulary.dtypes
    dtype = b.dtype(dtypes) if b.choose.chance(0.4) else b.choose.pick(sorted(dtypes))
    may_overflow = dtype == "uint8" or b.swarm.values in ("extreme", "wide")
    if x.dtype in FLOAT and dtype in INT and may_overflow:
        x = b.emit("clamp", x, 0, 100)
    return b.emit(op.name, x, dtype=dtype)


def where(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    condition = mask(b, x, into=b.choose.chance(0.7))
    other: Value | Number = (
        number(b, x.dtype) if b.choose.chance(0.3) else partner(b, x, compatible_dtypes(op, x))
    )
    return b.emit(op.name, condition, *((other, x) if b.choose.chance(0.3) else (x, other)))


def masked_fill(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    return b.emit(op.name, x, mask(b, x, into=True), number(b, x.dtype))


def copy(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    return b.emit(op.name, x, partner(b, x, copy_dtypes(op, x), into=True))


def copy_dtypes(op: Op, target: Value) -> frozenset[str]:
    """The dtypes that can be copied into `target` whole, whatever their values."""
    if target.dtype in COMPLEX:
        return op.dtypes
    return op.dtypes - COMPLEX - (FLOAT if target.dtype in INT else frozenset())


def lerp(b: Builder, op: Op) -> Value:
    return addcmul(b, op, number_share=0.5)


def addcmul(b: Builder, op: Op, number_share: float = 0) -> Value:
    x = subject(b, op)
    second = partner(b, x, {x.dtype}, into=True)
    if b.choose.chance(number_share):
        return b.emit(op.name, x, second, b.choose.pick((0.5, 0.25, 0.9)))
    return b.emit(op.name, x, second, partner(b, x, {x.dtype}, into=True))


def limits(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    low = b.choose.integer(0, 2) * (1 if x.dtype == "uint8" else -1)
    return b.emit(op.name, x, low, low + b.choose.integer(1, 4))


def _some_axes(b: Builder, x: Value) -> tuple[int, ...]:
    first = axis(b, x)
    return tuple(dim for dim in range(x.rank) if dim == first or b.choose.chance(0.25))


def reduce(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    return b.emit(op.name, x, dims=_some_axes(b, x), keepdim=b.choose.chance(0.45))


def reduce_one(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    return b.emit(op.name, x, dim=_one_axis(b, op, x), keepdim=b.choose.chance(0.45))


def _one_axis(b: Builder, op: Op, x: Value) -> int:
    if not op.multiplies:
        return axis(b, x)
    # Longer products overflow, which leaves nothing to compare.
    short = [dim for dim, size in enumerate(x.shape) if size <= (4 if x.dtype == "float16" else 17)]
    if not short:
        raise DeadEnd
    return b.choose.pick(short)


def variance(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1, lambda value: value.tensor.numel() > 0)
    dims = _some_axes(b, x)
    correction = b.choose.integer(0, 1) if any(x.shape[dim] > 1 for dim in dims) else 0
    return b.emit(op.name, x, dims=dims, correction=correction, keepdim=b.choose.chance(0.45))


def along(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    return b.emit(op.name, x, dim=_one_axis(b, op, x))


def in_dtype(b: Builder, op: Op) -> Value:
    """A reduction or scan that first casts its operand."""
    x = subject(b, op, 1)
    # A float outside an integer's range has no defined cast.
    dtypes = op.dtypes - {"bool"} if x.dtype not in FLOAT else FLOAT
    if not (usable := sorted(dtypes & b.swarm.vocabulary.dtypes)):
        raise DeadEnd
    attrs: dict[str, Attribute] = {"dim": _one_axis(b, op, x), "dims": _some_axes(b, x)}
    attrs |= {"keepdim": b.choose.chance(0.45), "dtype": b.choose.pick(usable)}
    return b.emit(op.name, x, **{key: attrs[key] for key in op.attributes})


def repeat_interleave(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    return b.emit(op.name, x, repeats=b.choose.integer(1, 3), dim=axis(b, x))


def topk(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1, lambda value: value.tensor.numel() > 0)
    dim = axis(b, x)
    k = b.choose.integer(1, min(x.shape[dim], 8))
    return b.emit(op.name, x, k=k, dim=dim, largest=not b.choose.chance(0.4))


def argsort(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    return b.emit(op.name, x, dim=axis(b, x), descending=b.choose.chance(0.4))


def matmul(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    shape: tuple[int, ...] = (x.shape[-1],) if b.choose.chance(0.15) else (x.shape[-1], b.size())
    if x.rank > 2 and len(shape) == 2 and b.choose.chance(0.4):
        shape = (*x.shape[:-2], *shape)
    return b.emit(op.name, x, partner(b, x, {x.dtype}, shape=shape))


def batched_matmul(b: Builder, op: Op) -> Value:
    """Often with one row or one column, which compilers turn into a product and a sum."""
    x = subject(b, op, 1)
    if x.rank == 1 or b.choose.chance(0.3):
        b.focus = x
        return matmul(b, op)
    if x.rank == 2:
        x = b.emit("unsqueeze", x, dim=1)
    shape = (*x.shape[:-2], x.shape[-1], 1 if b.choose.chance(0.3) else b.size())
    return b.emit(op.name, x, partner(b, x, {x.dtype}, shape=shape))


def linear(b: Builder, op: Op) -> Value:
    x, width = subject(b, op, 1), b.size()
    shapes = [(width, x.shape[-1]), (width,)][: b.choose.integer(1, 2)]
    return b.emit(op.name, x, *(partner(b, x, {x.dtype}, shape=shape) for shape in shapes))


def full(b: Builder, op: Op) -> Value:
    dtype, like = b.dtype(op.dtypes), b.existing(lambda _: True)
    shape = like.shape if like and b.choose.chance(0.7) else b.shape()
    if b.choose.chance(0.4):
        shape = tuple(1 if b.choose.chance(0.5) else size for size in shape)
    return b.emit(op.name, number(b, dtype), shape=shape, dtype=dtype)


def constant(b: Builder, op: Op) -> Value:
    """Mostly as long as an existing tensor's rows, so that the two can meet."""
    dtype, like = b.dtype(op.dtypes), b.existing(lambda v: v.rank > 0 and 0 < v.shape[-1] < 18)
    length = like.shape[-1] if like else b.choose.integer(1, 9)
    return b.emit(op.name, *(number(b, dtype) for _ in range(length)), dtype=dtype)


def fill(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    return b.emit(op.name, x, number(b, x.dtype))


def arange(b: Builder, op: Op) -> Value:
    start, step = b.choose.pick((0, 1, -3)), b.choose.pick((1, 2))
    stop = start + step * b.size()
    # Without a dtype, torch counts in int64.
    counts = "int64" in b.swarm.vocabulary.dtypes and b.choose.chance(0.5)
    dtype = "int64" if counts else b.dtype(op.dtypes)
    return b.emit(op.name, start=start, stop=stop, step=step, dtype=dtype)
