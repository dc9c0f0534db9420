"""Forms for sizes that depend on data, and for random ops."""

import contextlib
from collections.abc import Iterator

from fusecheck.ir.case import Values
from fusecheck.ops import OPS
from fusecheck.ops.generic import GETITEM, SETITEM
from fusecheck.ops.record import Op
from fusecheck.strategies.bodies import Region, spelled
from fusecheck.strategies.builder import Builder, DeadEnd, Value
from fusecheck.strategies.forms import add_op
from fusecheck.strategies.operands import axis, mask, number, partner, subject, within


@contextlib.contextmanager
def _of_unknown_size(b: Builder) -> Iterator[None]:
    """Other forms would write such a size into the program, or join it with a fixed one."""
    start = len(b.values)
    yield
    for value in b.values[start:]:
        value.hidden |= bool(value.rank) and not value.is_input


def _at_any_size(b: Builder, y: Value, dim: int = 0) -> Value:
    """A few ops that take any size along `dim`."""
    choose = b.choose
    unary = {
        name: weight
        for name, weight in b.swarm.ops.items()
        if OPS[name].form in ("unary", "cast")
        and OPS[name].domain == "any"
        and OPS[name].elementwise
    }
    for _ in range(choose.integer(0, 3) if y.rank else 0):
        with b.attempt():
            match choose.pick(("unary", "number", "cat", "along", "part", "centre", "write")):
                case "unary":
                    y = add_op(b, unary, y)
                case "number":
                    y = b.emit(choose.pick(("add", "mul")), y, number(b, y.dtype))
                case "cat":
                    shape = (*y.shape[:dim], b.size(), *y.shape[dim + 1 :])
                    parts = choose.shuffled([y, choose.pick([y, b.new_input(shape, y.dtype)])])
                    y = b.emit("cat", *parts, dim=dim)
                case "along":
                    y = b.emit(choose.pick(("flip", "cumsum")), y, dim=dim)
                case "part":
                    start, stop = choose.pick(((1, None), (0, -1), (0, 2), (-2, None)))
                    y = b.emit("slice", y, dim=dim, start=start, stop=stop, step=1)
                case "centre":
                    y = b.emit("sub", y, b.emit("sum", y, dims=(dim,), keepdim=True))
                case _ if y.writable:
                    b.emit("add_", y, number(b, y.dtype))
    if y.rank and b.allows("sum") and choose.chance(0.4):
        return b.emit("sum", y, dims=tuple(range(y.rank)), keepdim=False)
    return y


def nonzero(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    marks = mask(b, x, into=True) if b.choose.chance(0.7) else x
    with _of_unknown_size(b):
        y = b.emit(op.name, marks)
        if marks.shape == x.shape and b.allows("select", "index_select") and b.choose.chance(0.6):
            dim = axis(b, x)
            rows = b.emit("select", y, dim=1, index=dim)
            return _at_any_size(b, b.emit("index_select", x, rows, dim=dim), dim)
        return _at_any_size(b, y)


def masked_select(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    return _masked(b, op, x, mask(b, x, into=True))


def mask_index(b: Builder, op: Op) -> Value:
    x = subject(b, op, 1)
    if b.allows("gt") and b.choose.chance(0.4):
        return _masked(b, op, x, b.emit("gt", x, 0))
    return _masked(b, op, x, partner(b, x, {"bool"}, shape=x.shape[: b.choose.integer(1, x.rank)]))


def _masked(b: Builder, op: Op, x: Value, marks: Value) -> Value:
    twin = partner(b, x, {x.dtype}, shape=x.shape) if b.choose.chance(0.3) else None
    with _of_unknown_size(b):
        y = b.emit(op.name, x, marks)
        return _at_any_size(b, b.emit("add", y, b.emit(op.name, twin, marks)) if twin else y)


def item(b: Builder, op: Op) -> Value:
    x, choose = subject(b, op, 1, lambda value: value.tensor.numel() > 0), b.choose
    dim, way = axis(b, x), choose.pick(("select", "narrow", "slice", "made", "assign"))
    size, before = x.shape[dim], "slice(None, None, None), " * dim
    most = size - (way == "select")
    is_bounded = choose.chance(0.4)
    # The number takes every value that its use accepts, so that further calls try each sign.
    least = -size if way in ("select", "slice", "assign") and not is_bounded else 0
    if x.rank == 1 and way != "select" and b.allows("gt", "sum") and choose.chance(0.5):
        count = b.emit("sum", b.emit("gt", x, 0), dims=(0,), keepdim=False)
    else:
        count = b.new_input((), "int64", Values("whole", low=least, high=most))
    scale, shift = choose.weighted({(1, 0): 3, (-1, least + most): 1})
    if way == "assign" and not x.writable:
        raise DeadEnd
    attrs = {"scale": scale, "shift": shift, "most": size if is_bounded else None}
    region = Region(b, op, count, writes=True)
    with region.body():
        n = region.number(int(count.tensor) * scale + shift)
        window = choose.pick(("slice(None, {1}, None)", "slice({1}, None, None)"))
        made = "dtype=torch.int64, device=device"
        match way:
            case "select":
                y = spelled(b, "Tensor.select", f"{{0}}, {dim}, {{1}}", x, n)
            case "narrow":
                y = spelled(b, "Tensor.narrow", f"{{0}}, {dim}, 0, {{1}}", x, n)
            case "slice":
                y = spelled(b, GETITEM, f"{{0}}, ({before}{window},)", x, n)
            case "assign":
                y = spelled(b, SETITEM, f"{{0}}, ({before}{window},), 1", x, n, writes=True)
            case _ if choose.chance(0.5):
                y, dim = spelled(b, "torch.arange", f"{{0}}, {made}", n), 0
            case _:
                y, dim = spelled(b, "torch.full", f"({{0}}, {size}), 2, {made}", n), 0
        region.outputs = [y] * (way != "assign")
    if way in ("select", "assign"):
        return region.add(len(region.outputs), **attrs)
    with _of_unknown_size(b):
        return _at_any_size(b, region.add(1, **attrs), dim)


def _drawn(b: Builder, x: Value) -> Value:
    """Mostly it is returned as it was drawn, so that any stream can be checked."""
    if not x.tensor.numel():
        raise DeadEnd
    if not b.swarm.vocabulary.eager_stream or b.choose.chance(0.8):
        b.returned.append(x)
        x.writable = False
    return x


def draw(b: Builder, op: Op) -> Value:
    like, b.focus = b.focus or b.existing(lambda value: bool(value.rank)), None
    attrs = {"low": b.choose.pick((0, -3)), "high": b.choose.pick((2, 7, 1000))}
    ends = {key: value for key, value in attrs.items() if key in op.attributes}
    shape = like.shape if like else b.shape(1)
    return _used(b, _drawn(b, b.emit(op.name, shape=shape, dtype=b.dtype(op.dtypes), **ends)), like)


def draw_like(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    return _used(b, _drawn(b, b.emit(op.name, x)), x)


def _used(b: Builder, drawn: Value, x: Value | None) -> Value:
    name = b.choose.pick(("mul", "add"))
    return b.emit(name, x, drawn) if x and b.allows(name) and x.dtype in OPS[name].dtypes else drawn


def dropout(b: Builder, op: Op) -> Value:
    x = subject(b, op)
    # A zero would hide whether its element was kept.
    return _drawn(b, b.emit(op.name, within(b, x, "positive") if b.choose.chance(0.7) else x))
