"""Runs of ops that single random ops would seldom line up: write hazards and model fragments."""

from collections.abc import Callable
from typing import Any

from fusecheck.ir.dtypes import FLOAT
from fusecheck.ops import OPS
from fusecheck.ops.record import Family, Op
from fusecheck.strategies.builder import Builder, DeadEnd, Value
from fusecheck.strategies.forms import add_op
from fusecheck.strategies.operands import (
    apart_from,
    axis,
    index,
    number,
    partner,
    subject,
    with_size,
)
from fusecheck.strategies.view_forms import window

Motif = Callable[[Builder], object]


def _some(b: Builder, accept: Callable[[Op], bool]) -> dict[str, float]:
    """This case's ops of a kind, or if it has none of them, the backend's."""
    own = {name: weight for name, weight in b.swarm.ops.items() if accept(OPS[name])}
    return own or {name: b.swarm.vocabulary.weight(name) for name in OPS if accept(OPS[name])}


def of_family(b: Builder, *families: Family) -> dict[str, float]:
    return _some(b, lambda op: op.family in families and not op.writes)


def _writes(b: Builder) -> dict[str, float]:
    return _some(b, lambda op: op.writes)


def _target(b: Builder) -> Value:
    return subject(b, OPS["copy_"], 1)


def derived(b: Builder, x: Value) -> Value:
    """A new tensor of the shape of `x`, computed from it."""
    route = b.choose.weighted({"clone": 2, "pointwise": 3, "moved": 4, "transposed": 2})
    if route == "clone":
        return b.emit("clone", x)
    if route == "moved":
        moves = ("slice_scatter", "select_scatter", "index_copy", "scatter", "flip", "roll")
        return add_op(b, {name: b.swarm.vocabulary.weight(name) for name in moves}, x)
    equal = [(i, j) for j in range(x.rank) for i in range(j) if x.shape[i] == x.shape[j]]
    if route == "transposed" and equal:
        first, second = b.choose.pick(equal)
        x = b.emit("transpose", x, dim0=first, dim1=second)
    value = add_op(b, _some(b, lambda op: op.rule == "arithmetic" and not op.writes), x)
    if value.shape != x.shape or value.dtype != x.dtype:
        raise DeadEnd
    return value


def write_through_view(b: Builder) -> None:
    x = _target(b)
    for _ in range(b.choose.integer(1, 2)):
        x = add_op(b, of_family(b, "view"), x)
    add_op(b, _writes(b), x)


def overwrite(b: Builder, x: Value) -> None:
    """A write that often has no use for the old contents, and so no edge from what read them."""
    blind = {name: float(b.allows(name)) for name in ("copy_", "fill_")}
    add_op(b, blind if b.choose.chance(0.6) else _writes(b), x)


def write_to_window(b: Builder) -> None:
    x = _target(b)
    overwrite(b, b.emit("slice", x, **window(b, x)))


def shift(b: Builder) -> None:
    """One window of a tensor moves to another that overlaps it, as in a ring buffer."""
    x = subject(b, OPS["copy_"], 1, lambda value: max(value.shape) > 2)
    # Along an inner axis, one vector load often takes in the whole overlap.
    dim = b.choose.weighted({dim: 3**-dim for dim, size in enumerate(x.shape) if size > 2})
    by = b.choose.integer(1, min((x.shape[dim] - 1) // 2, 4))
    ends: list[dict[str, Any]] = [{"start": 0, "stop": -by}, {"start": by, "stop": None}]
    source, target = ends if b.choose.chance(0.6) else ends[::-1]
    part = b.emit("slice", x, dim=dim, step=1, **source)
    part = b.emit("clone", part) if b.choose.chance(0.6) else derived(b, part)
    b.emit("assign_slice", x, part, dim=dim, step=1, **target)


def write_back(b: Builder) -> None:
    """A write that reads its own target."""
    x = _target(b)
    value = derived(b, x)
    b.emit(b.choose.weighted({"copy_": 3, "add_": 1}), x, value)
    if b.choose.chance(0.4):
        b.returned.append(value)


def old_value(b: Builder) -> None:
    """Something taken from a tensor is used after that tensor is written."""
    x = _target(b)
    other = b.new_input(x.shape, x.dtype, writable=True) if b.choose.chance(0.5) else None
    if other and b.choose.chance(0.4):
        b.emit("copy_", other, x)
        add_op(b, _writes(b), x)
        return
    old = derived(b, x)
    if other and b.choose.chance(0.6):
        b.emit("copy_", x, other)
    else:
        overwrite(b, x)
    if other:
        b.emit("copy_", other, old)
    else:
        b.returned.append(old)


def write_chain(b: Builder) -> None:
    x = _target(b)
    for _ in range(b.choose.integer(2, 3)):
        add_op(b, _writes(b), x)


def rejoin(b: Builder) -> None:
    """A tensor meets a moved, indexed or reduced form of itself."""
    x = subject(b, OPS["sub"], 1)
    # The family comes first, or the many views would crowd out the ops that index.
    family: Family = b.choose.weighted({"index": 2, "movement": 1, "reduction": 1, "view": 1})
    moved = add_op(b, of_family(b, family), x)
    b.emit(b.choose.pick(("add", "mul", "sub")), moved, x)


def reshaped_then_consumed(b: Builder) -> None:
    """A view, often a broadcast one, goes straight into an op that has to index it."""
    x = add_op(b, of_family(b, "factory", "pointwise"))
    x = add_op(b, {"expand": b.allows("expand") * 2, "permute": 0.5, "slice": 0.5}, x)
    add_op(b, of_family(b, "index", "movement", "reduction"), x)


def folded_constants(b: Builder) -> None:
    """Ops on a tensor that is known while compiling, which a compiler evaluates by other rules."""
    x = add_op(b, {name: b.swarm.vocabulary.weight(name) for name in ("arange", "full")})
    arithmetic = ("fmod", "remainder", "floor_divide", "div", "add", "sub", "mul", "pow")
    for _ in range(b.choose.integer(1, 3)):
        route = b.choose.weighted({"cast": 3, "number": 3, "any": 3})
        if route == "cast":
            x = b.emit("to", x, dtype=b.choose.pick(sorted(b.swarm.vocabulary.dtypes)))
        elif route == "number":
            op = OPS[b.choose.pick(arithmetic)]
            if x.dtype not in op.dtypes:
                raise DeadEnd
            x = b.emit(op.name, x, number(b, x.dtype, "nonzero"))
        else:
            x = add_op(b, of_family(b, "pointwise", "scan", "reduction"), x)


def _activations(b: Builder, min_rank: int = 1) -> Value:
    return subject(b, OPS["softmax"], min_rank, lambda value: value.tensor.numel() > 1)


def normalisation(b: Builder) -> None:
    x = _activations(b)
    dims = (axis(b, x),)
    if b.choose.chance(0.5):
        x = b.emit("sub", x, b.emit("mean", x, dims=dims, keepdim=True))
    spread = b.emit("mean", b.emit("mul", x, x), dims=dims, keepdim=True)
    x = b.emit("mul", x, b.emit("rsqrt", b.emit("add", spread, 0.125)))
    if b.choose.chance(0.5):
        b.emit(b.choose.pick(("mul", "add")), x, partner(b, x, FLOAT, into=True))


def rotary(b: Builder) -> None:
    x = _activations(b)
    dim = axis(b, x)
    half = x.shape[dim] // 2
    front = b.emit("slice", x, dim=dim, start=0, stop=half, step=1)
    back = b.emit("slice", x, dim=dim, start=half, stop=None, step=1)
    turned = b.emit("cat", b.emit("neg", back), front, dim=dim)
    turned = b.emit("mul", turned, partner(b, turned, {x.dtype}, into=True))
    if b.choose.chance(0.7):
        b.emit("add", turned, x)


def cross_entropy(b: Builder) -> None:
    x = _activations(b, 2)
    dim = x.rank - 1
    if x.shape[0] > 2 and b.choose.chance(0.5):
        x = b.emit("slice", x, dim=0, start=0, stop=-1, step=1)
    if b.choose.chance(0.5):
        x = b.emit("log_softmax", x, dim=dim)
    labels = index(b, with_size(x.shape, dim, 1), x.shape[dim])
    loss = b.emit("take_along_dim", b.emit("neg", x), labels, dim=dim)
    if b.choose.chance(0.5):
        loss = b.emit("where", b.emit("ne", labels, 0), loss, 0.0)
    if b.choose.chance(0.6):
        b.emit("sum", loss, dims=tuple(range(x.rank)), keepdim=False)


def optimiser_step(b: Builder) -> None:
    weight = b.new_input(b.shape(1), b.dtype(FLOAT), writable=True)
    moment = b.new_input(weight.shape, weight.dtype, writable=True)
    gradient = apart_from(b, partner(b, weight, FLOAT, into=True), moment)
    if b.choose.chance(0.5):
        b.emit("lerp_", moment, b.emit("to", gradient, dtype=weight.dtype), 0.25)
    else:
        b.emit("add_", b.emit("mul_", moment, 0.5), gradient)
    b.emit("sub_", weight, b.emit("mul", moment, 0.125))


WRITE_MOTIFS: dict[Motif, float] = {
    write_through_view: 3,
    write_to_window: 1.5,
    shift: 1.5,
    write_back: 2,
    old_value: 4,
    write_chain: 1,
    optimiser_step: 0.5,
}
READ_MOTIFS: dict[Motif, float] = {
    rejoin: 4,
    reshaped_then_consumed: 2,
    normalisation: 1,
    rotary: 1,
    cross_entropy: 1,
    folded_constants: 1.5,
}
