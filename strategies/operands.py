"""Finding or making operands that fit an op, so that programs are valid by construction."""

from collections.abc import Callable, Collection, Sequence

import torch

from fusecheck.eager.arguments import torch_dtype
from fusecheck.eager.defined import overlap
from fusecheck.ir.case import Number, Values
from fusecheck.ir.dtypes import COMPLEX, FLOAT, INT
from fusecheck.ir.layout import dense_layout
from fusecheck.ops.record import Domain, Op
from fusecheck.strategies.builder import Builder, DeadEnd, Term, Value
from fusecheck.strategies.parameters import boundary_number

_DOMAIN_VALUES: dict[Domain, Values] = {
    "positive": Values("real", low=1, high=8),
    "unit": Values("real", low=-1, high=1),
    "small": Values("real", low=-4, high=4),
    "nonzero": Values("whole", low=1, high=7),
    "shift": Values("whole", low=0, high=6),
}
_DOMAIN_LIMITS: dict[Domain, tuple[Number, Number]] = {
    "positive": (1.5, 64),
    "unit": (-0.875, 0.875),
    "small": (-8, 8),
    "nonzero": (1, 7),
    "shift": (0, 6),
}


def subject(
    b: Builder, op: Op, min_rank: int = 0, accept: Callable[[Value], bool] = lambda _: True
) -> Value:
    """An op's first operand; for an in-place op, something that it may write."""

    def fits(value: Value) -> bool:
        usable = value.dtype in op.dtypes and value.rank >= min_rank and accept(value)
        return usable and (value.writable or not op.writes)

    if (found := b.focus) is not None:
        b.focus = None
    elif b.choose.chance(0.25 if op.writes else 0.06):
        found = None
    else:
        found = b.existing(fits, (lambda value: value.root.is_input) if op.writes else None)
    found = found or b.new_input(b.shape(min_rank), b.dtype(op.dtypes), writable=op.writes)
    if not fits(found):
        raise DeadEnd
    return found


def number(b: Builder, dtype: str, domain: Domain = "any") -> Number:
    """A constant that `dtype` can hold."""
    if dtype == "bool" and domain == "any":
        return b.choose.chance(0.5)
    if domain in ("any", "nonzero") and b.choose.chance(0.3 if dtype in INT else 0.1):
        boundary = boundary_number(b.choose, dtype)
        # Dividing the least integer by -1 overflows.
        is_usable = domain == "any" or boundary not in (0, -1)
        if is_usable and (dtype in FLOAT or type(boundary) is int):
            return boundary
    numbers: list[Number] = [2, 1, 3]
    if domain in ("any", "shift"):
        numbers.append(0)
    if domain != "shift" and dtype != "uint8":
        numbers += [-2] if domain == "nonzero" else [-1, -2]
    if dtype in FLOAT:
        numbers += [2.0, 1.0, 0.5] + ([0.1, -1.7, 1e-3] if b.swarm.values != "whole" else [])
    return b.choose.pick(numbers)


def broadcasts_to(shape: Sequence[int], target: Sequence[int]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def _broadcast_together(first: Sequence[int], second: Sequence[int]) -> bool:
    pairs = zip(reversed(first), reversed(second), strict=False)
    return all(one == other or 1 in (one, other) for one, other in pairs)


def _related_shape(b: Builder, shape: tuple[int, ...], may_grow: bool) -> tuple[int, ...]:
    """A shape that broadcasts with `shape`."""
    choose, kinds = b.choose, b.swarm.layouts
    if may_grow:
        shape = tuple(b.size() if size == 1 and choose.chance(0.5) else size for size in shape)
        shape = (b.size(), *shape) if choose.chance(0.08 if shape else 0.6) else shape
    if "size-1" in kinds:
        shape = tuple(1 if choose.chance(0.4) else size for size in shape)
    if shape and choose.chance(0.2):
        shape = shape[choose.integer(0, len(shape) - ("0-dim" not in kinds)) :]
    return shape


def partner(
    b: Builder,
    x: Value,
    dtypes: Collection[str],
    *,
    into: bool = False,
    shape: tuple[int, ...] | None = None,
    domain: Domain = "any",
) -> Value:
    """A tensor that broadcasts with `x`, or `into` it, or that has exactly `shape`."""

    def fits(value: Value) -> bool:
        if value.dtype not in dtypes or (value is x and into):
            return False
        if shape is not None:
            return value.shape == shape
        return (broadcasts_to if into else _broadcast_together)(value.shape, x.shape)

    found = b.existing(fits) if b.choose.chance(0.7) else None
    if found is None or (found is x and b.choose.chance(0.6)):
        wanted = _related_shape(b, x.shape, not into) if shape is None else shape
        dtype = x.dtype if x.dtype in dtypes and b.choose.chance(0.6) else b.dtype(dtypes)
        return b.new_input(wanted, dtype, _DOMAIN_VALUES.get(domain))
    found = within(b, found, domain)
    return apart_from(b, found, x) if into else found


def apart_from(b: Builder, source: Value, target: Value) -> Value:
    """`source`, cloned if it overlaps `target`, since eager does not define such a write."""
    return b.emit("clone", source) if overlap(source.tensor, target.tensor) else source


def compatible_dtypes(op: Op, x: Value) -> list[str]:
    """The dtypes that a second operand may have."""
    own = torch_dtype(x.dtype)
    promoted = {d: torch.promote_types(own, torch_dtype(d)) for d in sorted(op.dtypes)}
    return [d for d, common in promoted.items() if not op.writes or torch.can_cast(common, own)]


def second_operand(b: Builder, op: Op, x: Value) -> Term:
    """A number, a scalar input or a tensor to combine with `x`."""
    choose, features = b.choose, b.swarm.vocabulary.features
    if b.swarm.scalars and x.dtype in FLOAT | INT and choose.chance(0.5):
        if "cpu-scalars" in features and x.rank and choose.chance(0.5):
            dtype = b.dtype(set(compatible_dtypes(op, x)) - COMPLEX)
            return b.new_cpu_scalar(dtype, _DOMAIN_VALUES.get(op.domain, Values("whole")))
        if "numbers" in features and op.domain == "any" and x.dtype != "uint8":
            return b.new_number(number(b, x.dtype))
    # Compilers evaluate what depends on no input by other rules, and a tensor would end that.
    if choose.chance(0.6 if b.is_constant(x) else 0.2):
        promotes = x.dtype in INT and op.dtypes >= FLOAT and not op.writes and choose.chance(0.3)
        return number(b, "float32" if promotes else x.dtype, op.domain)
    return partner(b, x, compatible_dtypes(op, x), into=op.writes, domain=op.domain)


def mask(b: Builder, x: Value, *, into: bool) -> Value:
    if x.dtype in FLOAT | INT and b.choose.chance(0.3):
        return b.emit(b.choose.pick(("gt", "le", "ne")), x, b.choose.integer(0, 2))
    return partner(b, x, {"bool"}, into=into)


def within(b: Builder, x: Value, domain: Domain) -> Value:
    """`x` brought into `domain` by ops, so that it stays there whatever a call's data."""
    if domain == "any":
        return x
    # Where NaN and infinity are results like any other, let some through.
    if x.dtype in FLOAT and b.choose.chance(0.2 if b.swarm.values == "extreme" else 0.03):
        return x
    if domain == "small" and x.is_input:
        return x
    if not b.allows("clamp") or (x.is_input and b.choose.chance(0.5)):
        return b.new_input(x.shape, x.dtype, _DOMAIN_VALUES[domain])
    if x.dtype in FLOAT and domain in ("positive", "nonzero") and b.choose.chance(0.6):
        return b.emit("add", b.emit(b.choose.pick(("abs", "square")), x), 1.5)
    low, high = _DOMAIN_LIMITS[domain]
    return b.emit("clamp", x, max(low, 0) if x.dtype == "uint8" else low, high)


def index(b: Builder, shape: tuple[int, ...], size: int) -> Value:
    """Indices below `size`: an input, a view of one, or computed."""
    choose = b.choose
    if size < 1:
        raise DeadEnd
    values = Values("whole", low=0, high=size - 1)
    route = choose.weighted({"input": 6, "sliced": 1, "unsqueezed": 1.5, "clamped": 1})
    if route == "sliced" and shape:
        dim = choose.integer(0, len(shape) - 1)
        longer = b.new_input(with_size(shape, dim, shape[dim] + 1), "int64", values)
        return b.emit("slice", longer, dim=dim, start=1, stop=None, step=1)
    if route == "unsqueezed" and 1 in shape and len(shape) > 1:
        dim = shape.index(1)
        return b.emit(
            "unsqueeze", b.new_input(shape[:dim] + shape[dim + 1 :], "int64", values), dim=dim
        )
    if route == "clamped":
        source = b.existing(lambda value: value.shape == shape and value.dtype == "int64")
        return b.emit("clamp", source or b.new_input(shape, "int64"), 0, size - 1)
    return b.new_input(shape, "int64", values)


def distinct_index(b: Builder, shape: tuple[int, ...], dim: int, size: int) -> Value:
    """Indices below `size` that do not repeat along `dim`."""
    if not 0 < shape[dim] <= size:
        raise DeadEnd
    # The recipe cycles through one permutation, so any run of it in memory is free of repeats.
    layout = dense_layout(shape, [*(axis for axis in range(len(shape)) if axis != dim), dim])
    if layout != dense_layout(shape) and "permuted" not in b.swarm.vocabulary.layouts:
        raise DeadEnd
    return b.new_input(shape, "int64", Values("distinct", low=0, high=size - 1), layout)


def with_size(shape: tuple[int, ...], dim: int, size: int) -> tuple[int, ...]:
    return (*shape[:dim], size, *shape[dim + 1 :])


def axis(b: Builder, x: Value) -> int:
    return x.rank - 1 - b.choose.integer(0, x.rank - 1)
