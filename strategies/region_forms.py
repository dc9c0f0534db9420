"""Forms for regions and custom ops."""

import torch

from fusecheck.ir.case import Values
from fusecheck.ir.dtypes import FLOAT
from fusecheck.ops import OPS
from fusecheck.ops.generic import GETITEM
from fusecheck.ops.record import Op
from fusecheck.ops.regions import KERNEL_OPS, STRIDE_TAGS
from fusecheck.strategies.bodies import (
    Region,
    chain,
    fresh,
    glue,
    shaped_like,
    some_write,
    spelled,
)
from fusecheck.strategies.builder import Builder, DeadEnd, Term, Value
from fusecheck.strategies.forms import add_op
from fusecheck.strategies.operands import partner, subject

_MAX_ROWS = 9


def _count(b: Builder, most: int) -> Value:
    return b.new_input((), "int64", Values("whole", low=0, high=most))


def _predicate(b: Builder, x: Value) -> Value:
    if x.rank and b.allows("sum", "gt") and b.choose.chance(0.4):
        return b.emit("gt", b.emit("sum", x, dims=tuple(range(x.rank)), keepdim=False), 0.25)
    return b.new_input((), "bool")


def _perhaps_a_view(b: Builder, x: Value) -> Value:
    with b.attempt():
        if b.choose.chance(0.4):
            views = (name for name in OPS if OPS[name].is_view and not OPS[name].reads_storage)
            x = add_op(b, {name: b.swarm.vocabulary.weight(name) for name in views}, x)
    return x


def _target(b: Builder) -> Value:
    """Something to write, which is often a view."""
    x = subject(b, OPS["add_"], accept=lambda value: not value.tensor.is_complex())
    return view if (view := _perhaps_a_view(b, x)).writable else x


def cond(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    region = Region(b, op, _predicate(b, x), writes=b.choose.chance(0.2))
    count, keeps_shape = b.choose.weighted({1: 3, 2: 1}), b.choose.chance(0.6)
    for _ in op.bodies:
        with region.body():
            if region.writes and b.choose.chance(0.7):
                some_write(b)
            ends = (chain(b, x) for _ in range(count))
            region.outputs = [
                shaped_like(b, y, x) if keeps_shape else _total(b, y, x.dtype) for y in ends
            ]
    return region.add(count)


def _total(b: Builder, y: Value, dtype: str) -> Value:
    y = glue(b, "sum", y, dims=tuple(range(y.rank)), keepdim=False) if y.rank else y
    if y.tensor.is_complex():
        raise DeadEnd
    return fresh(b, y if y.dtype == dtype else glue(b, "to", y, dtype=dtype))


def _carries(b: Builder, op: Op, x: Value) -> list[Value]:
    more = [partner(b, x, op.dtypes, shape=x.shape)] if b.choose.chance(0.3) else []
    own = [x, *(y for y in more if y.root is not x.root)]
    # Each turn must give the strides that it was given.
    return [
        y if y.tensor.stride() == y.tensor.clone().stride() else b.emit("clone", y) for y in own
    ]


def _turn(b: Builder, carried: list[Value], sources: list[Value]) -> list[Value]:
    """Each new carry may come of another, so that none can be updated in place at once."""
    return [shaped_like(b, chain(b, b.choose.pick(sources), 2), x) for x in carried]


def while_loop(b: Builder, op: Op) -> Value:
    own = _carries(b, op, subject(b, op))
    from_zero = b.allows("full") and b.choose.chance(0.5)
    own.append(b.emit("full", 0, shape=(), dtype="int64") if from_zero else _count(b, 1))
    region = Region(b, op, *own, writes=b.choose.chance(0.25))
    with region.body():
        *_, turns = (region.parameter(x.tensor) for x in own)
        if region.writes and b.choose.chance(0.3):
            some_write(b)
        region.outputs = [glue(b, "lt", turns, _count(b, 4) if b.choose.chance(0.7) else 3)]
    with region.body():
        *carried, turns = (region.parameter(x.tensor) for x in own)
        if region.writes:
            some_write(b)
        region.outputs = [*_turn(b, carried, carried), glue(b, "add", turns, 1)]
    return region.add(len(own))


def scan(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1, lambda value: 0 < value.shape[0] <= _MAX_ROWS)
    first = partner(b, x, {x.dtype}, shape=x.shape[1:])
    own = _carries(b, op, first)
    region, stacked = Region(b, op, *own, x), b.choose.weighted({1: 4, 0: 1, 2: 1})
    with region.body():
        carried = [region.parameter(y.tensor) for y in own]
        row = region.parameter(x.tensor[0])
        mixed = glue(b, b.choose.pick(("add", "add", "mul", "maximum")), carried[0], row)
        sources = [mixed, mixed, *carried[1:]]
        ends = _turn(b, carried, sources)
        rows = (chain(b, b.choose.pick([*sources, *ends]), 1) for _ in range(stacked))
        region.outputs = [*ends, *(glue(b, "clone", y) for y in rows)]
    reverse = b.choose.chance(0.3)
    return region.add(len(own) + stacked, carried=len(own), scanned=1, reverse=reverse)


def checkpoint(b: Builder, op: Op) -> Value:
    x, region = subject(b, op), Region(b, op)
    with region.body():
        start = len(b.values)
        y = chain(b, chain(b, x))
        # Draws among them, which the oracle may need to see.
        others = (v for v in b.values[start:] if v in b.returned or b.choose.chance(0.15))
        region.outputs = list(dict.fromkeys([y, *(v for v in others if not v.is_input)]))
        shown = [value in b.returned for value in region.outputs]
    first = region.add(len(shown))
    b.returned += [
        v for v, is_shown in zip(b.values[-len(shown) :], shown, strict=True) if is_shown
    ]
    return first


def no_grad(b: Builder, op: Op) -> Value:
    """As an optimiser's step: one or two tensors are updated."""
    b.focus = None
    targets = [_target(b) for _ in range(b.choose.integer(1, 2))]
    region = Region(b, op, writes=True)
    with region.body():
        for x in targets:
            some_write(b, x)
        region.outputs = [fresh(b, chain(b, targets[0], 1))] if b.choose.chance(0.3) else []
    return region.add(len(region.outputs))


def autograd_function(b: Builder, op: Op) -> Value:
    """Its backward is any function of the gradient, and so not what autograd would derive."""
    x = subject(b, op)
    own = [x, *[partner(b, x, FLOAT)] * b.choose.chance(0.3)]
    own = own[: len({value.root for value in own})]
    region = Region(b, op, *own)
    with region.body():
        given = [region.parameter(value.tensor) for value in own]
        y = chain(b, glue(b, "mul", *given) if len(own) > 1 else given[0])
        region.outputs = [y := fresh(b, y)]
    with region.body(lambda each: not each.writes and not each.updates):
        result, gradient = region.parameter(y.tensor), region.parameter(y.tensor.contiguous())
        given = [region.parameter(value.tensor) for value in own]
        factors: list[Term] = [result, 2, 0.5]
        scaled = glue(b, "mul", gradient, b.choose.pick(factors))
        region.outputs = [shaped_like(b, chain(b, scaled, 2), v, strides=False) for v in given]
    return region.add(1)


def custom_op(b: Builder, op: Op) -> Value:
    writes = b.choose.chance(0.55)
    x = _target(b) if writes else _perhaps_a_view(b, subject(b, op))
    targets = [x] * writes
    if writes and b.choose.chance(0.3):
        # Often another part of the same tensor.
        targets.append(_perhaps_a_view(b, x.root) if b.choose.chance(0.5) else _target(b))
    region = Region(b, op, writes=writes)
    with region.body():
        for target in dict.fromkeys(targets):
            some_write(b, target)
        count = b.choose.weighted({0: 3 * writes, 1: 3, 2: 0.7})
        region.outputs = [chain(b, x, 2) for _ in range(count)]
    tag = b.choose.weighted(dict(zip(STRIDE_TAGS, (3, 1.5, 1.5, 1), strict=True)))
    return region.add(count, tag=tag)


def triton_kernel(b: Builder, op: Op) -> Value:
    def fits(value: Value) -> bool:
        return value.dtype == "float32" and value.rank in (1, 2)

    x = subject(b, op, 1, fits)
    for_result = b.allows("full_like") and b.choose.chance(0.4)
    target = x if x.writable and not for_result else b.emit("full_like", x, 0)
    if target is x and x.shape[0] > 1 and b.allows("slice") and b.choose.chance(0.3):
        target = x = b.emit("slice", x, dim=0, start=1, stop=None, step=1)
    other = b.existing(lambda v: fits(v) and v.shape == x.shape and v.root is not target.root)
    other = other or b.new_input(x.shape, x.dtype)
    region = Region(b, op, target)
    with region.body():
        old = region.parameter(target.tensor)
        y = old if target is x and b.choose.chance(0.7) else other
        for _ in range(b.choose.integer(1, 3)):
            name = b.choose.pick(KERNEL_OPS)
            terms: list[Term] = [y, other if b.choose.chance(0.7) else 2.0]
            y = glue(b, name, *terms[: OPS[name].arity])
        region.outputs = [y]
    return region.add(0)


def flex_attention(b: Builder, op: Op) -> Value:
    choose, b.focus = b.choose, None
    batches, heads, width = choose.integer(1, 2), choose.integer(1, 3), choose.pick((16, 16, 32))
    queries, keys = (choose.pick((1, 5, 16, 33, 130)) for _ in range(2))
    own = [
        b.new_input((batches, heads, length, width), "float32", Values("real", low=-1, high=1))
        for length in (queries, keys, keys)
    ]
    region, place = Region(b, op, *own), torch.zeros((), dtype=torch.int32)
    with region.body():
        score = region.parameter(torch.ones(()))
        *_, row, column = places = [region.parameter(place) for _ in range(4)]
        for _ in range(choose.integer(1, 2)):
            way = choose.pick(("distance", "table", "cap", "window"))
            if way == "distance":
                score = glue(b, "add", score, glue(b, "mul", glue(b, "sub", row, column), 0.125))
            elif way == "table":
                axis = choose.integer(0, 3)
                table = b.new_input(((batches, heads, queries, keys)[axis],), "float32")
                score = glue(b, "add", score, spelled(b, GETITEM, "{0}, {1}", table, places[axis]))
            elif way == "cap":
                score = glue(b, "mul", glue(b, "tanh", score), 2.0)
            else:
                score = glue(b, "where", _visible(b, row, column), score, -torch.inf)
        region.outputs = [score]
    if choose.chance(0.4):
        with region.body():
            *_, row, column = [region.parameter(place) for _ in range(4)]
            region.outputs = [_visible(b, row, column)]
    return region.add(1)


def _visible(b: Builder, row: Value, column: Value) -> Value:
    distance = glue(b, "sub", row, column)
    return glue(b, b.choose.pick(("ge", "gt", "le", "ne")), distance, b.choose.pick((0, 0, 3, -2)))
