"""What compilers optimise: repeats, dead values, identities, and patterns that their passes match.

A pass goes wrong by matching too much, so half of the patterns are drawn as near misses.
"""

from collections.abc import Callable
from typing import Any

from fusecheck.ir.dtypes import FLOAT, REAL
from fusecheck.ops import OPS
from fusecheck.strategies.builder import Builder, DeadEnd, Term, Value
from fusecheck.strategies.forms import add_op
from fusecheck.strategies.motifs import Motif, overwrite
from fusecheck.strategies.operands import axis, mask, subject, with_size
from fusecheck.strategies.view_forms import window

Emit = Callable[..., Value]
Pattern = Callable[[Builder, Emit, Value], object]

# The op of a near miss that differs is among this many first ones.
_PATTERN_OPS = 3


def _differing(b: Builder, op: str, *terms: Term, **attrs: Any) -> Value:
    """The op with another axis, end or constant, or else with one more user."""
    x = next((term for term in terms if isinstance(term, Value)), None)
    constants = [i for i, term in enumerate(terms) if type(term) in (int, float)]
    ways = {
        "user": 1,
        "constant": 3 * (bool(constants) and OPS[op].domain != "shift"),
        "axis": 3 * bool(x and x.rank > 1 and attrs.keys() & {"dim", "dims"}),
        "start": 3 * ("start" in attrs),
    }
    way, operands = b.choose.weighted(ways), list[Any](terms)
    if way == "constant":
        operands[b.choose.pick(constants)] += 1
    elif way == "start":
        attrs["start"] += 1
    elif way == "axis" and x and "dim" in attrs:
        attrs["dim"] = (attrs["dim"] + 1) % x.rank
    elif way == "axis" and x:
        attrs["dims"] = tuple((dim + 1) % x.rank for dim in attrs["dims"])
    result = b.emit(op, *operands, **attrs)
    b.returned += [result] * (way == "user")
    return result


def _emitter(b: Builder) -> Emit:
    odd_one = len(b.nodes) + b.choose.integer(0, _PATTERN_OPS - 1) if b.choose.chance(0.5) else -1

    def emit(op: str, *terms: Term, **attrs: Any) -> Value:
        try:
            if len(b.nodes) == odd_one:
                return _differing(b, op, *terms, **attrs)
            return b.emit(op, *terms, **attrs)
        except IndexError:
            raise DeadEnd from None

    return emit


def repeat(b: Builder) -> None:
    """One expression twice, often with a write to its operand in between."""
    x = subject(b, OPS["copy_"])
    first = add_op(b, {n: w for n, w in b.swarm.ops.items() if not OPS[n].writes}, x)
    node, values = b.nodes[-1], {value.name: value for value in b.values}
    if not values.keys() >= set(node.reads):
        raise DeadEnd
    # A write could take an index or a divisor out of its range.
    free = node.reads[:1] if OPS[node.op].domain == "any" or len(node.reads) > 1 else []
    written = [
        values[name]
        for name in free
        if values[name].writable and len(set(node.reads)) == len(node.reads)
    ]
    writes = bool(written) and b.allows("copy_") and b.choose.chance(0.6)
    if writes:
        overwrite(b, written[0])
    terms = (values[arg] if isinstance(arg, str) else arg for arg in node.args)
    second = (b.emit if writes else _emitter(b))(node.op, *terms, **node.keywords)
    if b.choose.chance(0.5):
        b.emit("add", first, second)


def dead_value(b: Builder) -> None:
    """A result that nothing uses, which may be written to first."""
    x = add_op(b, {n: w for n, w in b.swarm.ops.items() if not OPS[n].writes})
    if x.writable and b.allows("copy_") and b.choose.chance(0.4):
        overwrite(b, x)
    b.dead.append(x)


def _neutral_constant(b: Builder, emit: Emit, x: Value) -> None:
    op, constant = b.choose.pick(
        (("add", 0), ("mul", 1), ("sub", 0), ("mul", 0), ("div", 1), ("pow", 1), ("mul", -1))
    )
    emit(op, x, float(constant) if b.choose.chance(0.3) else constant)


def _neutral_tensor(b: Builder, emit: Emit, x: Value) -> None:
    op, constant = b.choose.pick((("add", 0), ("mul", 1), ("sub", 0), ("mul", 0)))
    shape = (b.size(), *x.shape) if b.choose.chance(0.3) else x.shape
    emit(op, x, emit("full", constant, shape=shape, dtype=b.dtype(REAL)))


def _with_itself(b: Builder, emit: Emit, x: Value) -> None:
    if b.choose.chance(0.2):
        emit("where", mask(b, x, into=False), x, x)
    else:
        emit(b.choose.pick(("sub", "eq", "ne", "maximum", "ge", "add")), x, x)


def _undone(b: Builder, emit: Emit, x: Value) -> None:
    dim, order = axis(b, x), b.choose.shuffled(range(x.rank))
    back = tuple(map(order.index, range(x.rank)))
    pairs: list[tuple[str, dict[str, Any], str, dict[str, Any]]] = [
        ("neg", {}, "neg", {}),
        ("flip", {"dim": dim}, "flip", {"dim": dim}),
        ("permute", {"dims": tuple(order)}, "permute", {"dims": back}),
        ("reshape", {"shape": (-1,)}, "reshape", {"shape": x.shape}),
        ("unsqueeze", {"dim": dim}, "squeeze", {"dim": dim}),
        ("unsqueeze", {"dim": dim}, "sum", {"dims": (dim,), "keepdim": False}),
    ]
    first, there, second, again = b.choose.pick(pairs)
    y = emit(first, x, **there)
    emit(second, emit("abs", y) if b.choose.chance(0.3) else y, **again)


def _cast_chain(b: Builder, emit: Emit, x: Value) -> None:
    floats, y = sorted(FLOAT & b.swarm.vocabulary.dtypes), x
    for _ in range(b.choose.integer(1, 2) if floats else 0):
        y = emit("to", y, dtype=b.choose.pick(floats))
    emit("to", y, dtype=x.dtype if x.dtype in FLOAT else y.dtype)


def _split_and_joined(b: Builder, emit: Emit, x: Value) -> None:
    dim = axis(b, x)
    cut = b.choose.integer(0, x.shape[dim])
    front = emit("slice", x, dim=dim, start=0, stop=cut or 1, step=1)
    emit("cat", front, emit("slice", x, dim=dim, start=cut or 1, stop=None, step=1), dim=dim)


def _tiled(b: Builder, emit: Emit, x: Value) -> None:
    """A cat of one tensor is a repeat, which may be a mere view where the axis is a broadcast."""
    dim, kind = axis(b, x), b.choose.pick(("real", "size-1", "expanded"))
    if kind != "real":
        x = b.emit("unsqueeze", x, dim=dim)
    if kind == "expanded":
        x = b.emit("expand", x, shape=with_size((-1,) * x.rank, dim, b.size()))
    emit("cat", *[x] * b.choose.integer(2, 3), dim=dim)


def _put_back(b: Builder, emit: Emit, x: Value) -> None:
    place = window(b, x)
    part = emit("slice", x, **place)
    emit("slice_scatter", x, emit("neg", part) if b.choose.chance(0.5) else part, **place)


def _padded_late(b: Builder, emit: Emit, x: Value) -> None:
    """A pad of zeros may move ahead only of an op that keeps zeros."""
    y = emit(b.choose.pick(("mul", "add", "eq", "div")), x, 2)
    emit("pad", y, 0, widths=(b.choose.integer(0, 2), 1))


_PATTERNS: dict[Pattern, float] = {
    _neutral_constant: 3,
    _neutral_tensor: 2,
    _with_itself: 1.5,
    _undone: 3,
    _cast_chain: 1.5,
    _split_and_joined: 1.5,
    _tiled: 1.5,
    _put_back: 1,
    _padded_late: 1,
}


def pattern(b: Builder) -> None:
    x = subject(b, OPS["mean"] if b.choose.chance(0.5) else OPS["relu"], 1)
    b.choose.weighted(_PATTERNS)(b, _emitter(b), x)


REWRITABLE_MOTIFS: dict[Motif, float] = {pattern: 6, repeat: 3, dead_value: 1}
