"""Derivative formulas, written in our own ops.

Each takes the gradient of a node's result and the position of one operand. It gives that
operand's share, which may still have the result's shape and dtype.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fusecheck.errors import Unsupported
from fusecheck.ir.case import Attribute, Number
from fusecheck.ops import OPS
from fusecheck.ops.record import Emit
from fusecheck.ops.reductions import reduced_axes


@dataclass(frozen=True)
class Symbol:
    """A value of the program that is being written. Using it in an op adds a node."""

    name: str
    emit: Emit

    def op(self, op: str, *others: "Symbol | Number", **attrs: Attribute) -> "Symbol":
        return _applied(op, self, *others, **attrs)

    def __add__(self, other: "Symbol | Number") -> "Symbol":
        return self.op("add", other)

    def __sub__(self, other: "Symbol | Number") -> "Symbol":
        return self.op("sub", other)

    def __rsub__(self, other: Number) -> "Symbol":
        return _applied("sub", other, self)

    def __mul__(self, other: "Symbol | Number") -> "Symbol":
        return self.op("mul", other)

    def __truediv__(self, other: "Symbol | Number") -> "Symbol":
        return self.op("div", other)

    def __neg__(self) -> "Symbol":
        return self.op("neg")

    def where(self, mask: "Symbol") -> "Symbol":
        return mask.op("where", self, 0.0)

    def unless(self, mask: "Symbol") -> "Symbol":
        return mask.op("where", 0.0, self)


def _applied(op: str, *terms: Symbol | Number, **attrs: Attribute) -> Symbol:
    emit = next(term.emit for term in terms if isinstance(term, Symbol))
    args = (term.name if isinstance(term, Symbol) else term for term in terms)
    return Symbol(emit(op, *args, **attrs), emit)


@dataclass(frozen=True)
class Forward:
    """A node of the forward pass, as its formula sees it."""

    op: str
    # Symbols and numbers.
    operands: list[Any]
    shapes: list[tuple[int, ...]]
    attrs: dict[str, Any]
    result: Symbol
    shape: tuple[int, ...]


Formula = Callable[[Symbol, Forward, int], Symbol]
_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)


def _of(formula: Callable[..., Any]) -> Formula:
    """For a formula of the gradient, the result and the operands, with one expression for each."""

    def share(g: Symbol, node: Forward, position: int) -> Symbol:
        # The other operands' expressions stay dead.
        shares = formula(g, node.result, *node.operands)
        shares = shares if isinstance(shares, tuple) else (shares,)
        if position >= len(shares):
            raise Unsupported(f"the derivative of {node.op} by operand {position}")
        found: Symbol = shares[position]
        return found

    return share


def _gelu(g: Symbol, _: Symbol, x: Symbol) -> Symbol:
    below = ((x * math.sqrt(0.5)).op("erf") + 1) * 0.5
    return g * (below + x * (x * x * -0.5).op("exp") / math.sqrt(2 * math.pi))


def _silu(g: Symbol, _: Symbol, x: Symbol) -> Symbol:
    gate = x.op("sigmoid")
    return g * gate * (x * (1 - gate) + 1)


def _power(g: Symbol, node: Forward, position: int) -> Symbol:
    base, power = node.operands
    if position and not isinstance(base, Symbol) and base <= 0:
        raise Unsupported(f"the derivative of a power of {base}")
    if position:
        return g * node.result * (base.op("log") if isinstance(base, Symbol) else math.log(base))
    share: Symbol = g * power
    return share if power == 0 else share * _applied("pow", base, power - 1)


def _extremum(loses: str, wins: str) -> Formula:
    def shares(g: Symbol, _: Symbol, a: Symbol, b: Symbol) -> tuple[Symbol, Symbol]:
        split = a.op("eq", b).op("where", g * 0.5, g)
        return split.unless(a.op(loses, b)), split.unless(a.op(wins, b))

    return _of(shares)


def _modulo(rounding: str) -> Formula:
    return _of(lambda g, y, a, b: (g, -g * _applied("div", a, b).op(rounding)))


_POINTWISE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("clone", "contiguous", "to", "frac", "segment_set"), lambda g, y, x: g),
    **dict.fromkeys(("expand", "expand_as"), lambda g, y, *_: g),
    "copy": lambda g, y, x, source: (g, g),
    "neg": lambda g, y, x: -g,
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "div": lambda g, y, a, b: (g / b, -g * y / b),
    "where": lambda g, y, mask, a, b: (g, g.where(mask), g.unless(mask)),
    "masked_fill": lambda g, y, x, mask, value: g.unless(mask),
    "abs": lambda g, y, x: g * x.op("sign"),
    "square": lambda g, y, x: g * x * 2,
    "relu": lambda g, y, x: g.unless(y.op("le", 0)),
    "threshold": lambda g, y, x, limit, value: g.unless(x.op("le", limit)),
    "clamp": lambda g, y, x, low, high: g.where(
        x.op("ge", low).op("logical_and", x.op("le", high))
    ),
    "sqrt": lambda g, y, x: g / (y * 2),
    "rsqrt": lambda g, y, x: g * y * y * y * -0.5,
    "reciprocal": lambda g, y, x: -g * y * y,
    "exp": lambda g, y, x: g * y,
    "exp2": lambda g, y, x: g * y * math.log(2),
    "expm1": lambda g, y, x: g * (y + 1),
    "log": lambda g, y, x: g / x,
    "log2": lambda g, y, x: g / (x * math.log(2)),
    "log10": lambda g, y, x: g / (x * math.log(10)),
    "log1p": lambda g, y, x: g / (x + 1),
    "sigmoid": lambda g, y, x: g * y * (1 - y),
    "sin": lambda g, y, x: g * x.op("cos"),
    "cos": lambda g, y, x: -g * x.op("sin"),
    "tan": lambda g, y, x: g * (y * y + 1),
    "sinh": lambda g, y, x: g * x.op("cosh"),
    "cosh": lambda g, y, x: g * x.op("sinh"),
    "tanh": lambda g, y, x: g * (1 - y * y),
    "asin": lambda g, y, x: g * (1 - x * x).op("rsqrt"),
    "acos": lambda g, y, x: -g * (1 - x * x).op("rsqrt"),
    "atan": lambda g, y, x: g / (x * x + 1),
    "asinh": lambda g, y, x: g * (x * x + 1).op("rsqrt"),
    "acosh": lambda g, y, x: g * (x * x - 1).op("rsqrt"),
    "atanh": lambda g, y, x: g / (1 - x * x),
    "erf": lambda g, y, x: g * (-x * x).op("exp") * _TWO_OVER_ROOT_PI,
    "erfc": lambda g, y, x: g * (-x * x).op("exp") * -_TWO_OVER_ROOT_PI,
    "erfinv": lambda g, y, x: g * (y * y).op("exp") / _TWO_OVER_ROOT_PI,
    "atan2": lambda g, y, a, b: (g * b / (a * a + b * b), -g * a / (a * a + b * b)),
    "lerp": lambda g, y, a, b, weight: (g * (1 - weight), g * weight, g * (b - a)),
    "addcmul": lambda g, y, x, a, b: (g, g * b, g * a),
    "gelu": _gelu,
    "silu": _silu,
}


def _kept(value: Symbol, node: Forward) -> Symbol:
    """A reduction's result or gradient, with the reduced axes at size 1."""
    is_dropped = not node.attrs["keepdim"] and node.shapes[0]
    for dim in sorted(reduced_axes(node.attrs)) if is_dropped else ():
        value = value.op("unsqueeze", dim=dim)
    return value


def _total(value: Symbol, node: Forward) -> Symbol:
    return value.op("sum", dims=reduced_axes(node.attrs), keepdim=True)


def _count(node: Forward) -> int:
    return math.prod(node.shapes[0][dim] for dim in reduced_axes(node.attrs) if node.shapes[0])


def _sum(g: Symbol, node: Forward, _: int) -> Symbol:
    return _kept(g, node).op("expand_as", node.operands[0])


def _mean(g: Symbol, node: Forward, _: int) -> Symbol:
    return _sum(g, node, 0) / _count(node)


def _variance(g: Symbol, node: Forward, _: int) -> Symbol:
    x: Symbol = node.operands[0]
    centred = x - x.op("mean", dims=node.attrs["dims"], keepdim=True)
    freedom: int = _count(node) - node.attrs["correction"]
    return centred * _kept(g, node) * 2 / freedom


def _extreme(g: Symbol, node: Forward, _: int) -> Symbol:
    is_extreme = _kept(node.result, node).op("eq", node.operands[0])
    return (_kept(g, node) / _total(is_extreme, node)).where(is_extreme)


def _matmul(g: Symbol, node: Forward, position: int) -> Symbol:
    (a, b), ranks = node.operands, [len(shape) for shape in node.shapes]
    if ranks[1] == 1:
        b, g, ranks[1] = b.op("unsqueeze", dim=1), g.op("unsqueeze", dim=len(node.shape)), 2
    if ranks[0] == 1:
        a, g, ranks[0] = a.op("unsqueeze", dim=0), g.op("unsqueeze", dim=ranks[1] - 2), 2
    if position == 0:
        return g.op("matmul", b.op("transpose", dim0=ranks[1] - 2, dim1=ranks[1] - 1))
    share: Symbol = a.op("transpose", dim0=ranks[0] - 2, dim1=ranks[0] - 1).op("matmul", g)
    return share.op("squeeze", dim=max(ranks) - 1) if len(node.shapes[1]) == 1 else share


def _linear(g: Symbol, node: Forward, position: int) -> Symbol:
    x, weight = node.operands[:2]
    if position != 1:
        return g if position else g.op("matmul", weight)
    rank = len(node.shape)

    def rows(value: Symbol) -> Symbol:
        return (
            value.op("flatten", start=0, end=rank - 2) if rank > 1 else value.op("unsqueeze", dim=0)
        )

    return rows(g).op("transpose", dim0=0, dim1=1).op("matmul", rows(x))


def _view(g: Symbol, node: Forward, _: int) -> Symbol:
    """By the op that carries a write to the view back to its base."""
    inverse, attrs, x = OPS[OPS[node.op].inverse], dict(node.attrs), node.operands[0]
    if inverse.scatters_into:
        zeros: Symbol = x.op("full_like", 0)
        return zeros.op(inverse.name, g, **attrs)
    if inverse.shape_operands or (node.shape == node.shapes[0] and not inverse.permutes):
        return g.op("reshape_as", x)
    if "dims" in attrs:
        attrs["dims"] = tuple(map(attrs["dims"].index, range(len(attrs["dims"]))))
    return g.op(inverse.name, **attrs)


def _scattered_into(view: str) -> Formula:
    def share(g: Symbol, node: Forward, position: int) -> Symbol:
        name = "stepped_slice" if node.attrs.get("step", 1) != 1 else view
        part = g.op(name, **node.attrs)
        return part if position else g.op(f"{view}_scatter", part.op("full_like", 0), **node.attrs)

    return share


def _cat(g: Symbol, node: Forward, position: int) -> Symbol:
    dim = node.attrs["dim"]
    start = sum(shape[dim] for shape in node.shapes[:position])
    return g.op("slice", dim=dim, start=start, stop=start + node.shapes[position][dim], step=1)


def _gathered(g: Symbol, node: Forward, _: int) -> Symbol:
    """A sum under a one-hot mask, since indices may repeat and no op of ours scatters a sum."""
    (shape, places), dim, index = node.shapes, node.attrs["dim"], node.operands[1]
    if not shape or node.shape[:dim] + node.shape[dim + 1 :] != shape[:dim] + shape[dim + 1 :]:
        raise Unsupported(f"the derivative of {node.op} over a part of its operand")
    counted = Symbol(g.emit("arange", start=0, stop=shape[dim], step=1, dtype="int64"), g.emit)
    for rank in range(1, len(shape) - dim):
        counted = counted.op("unsqueeze", dim=rank)
        index = index.op("unsqueeze", dim=rank) if OPS[node.op].vector_index else index
    hit = index.op("unsqueeze", dim=1 if len(places) == 1 else dim + 1).op("eq", counted)
    return g.op("unsqueeze", dim=dim + 1).where(hit).op("sum", dims=(dim,), keepdim=False)


def _embedded(g: Symbol, node: Forward, _: int) -> Symbol:
    rows = g.op("reshape", shape=(-1, node.shape[-1]))
    index = node.operands[1].op("reshape", shape=(-1,))
    shape = (math.prod(node.shapes[1]), node.shape[-1])
    shapes = [node.shapes[0], shape[:1]]
    return _gathered(rows, Forward("index_select", [None, index], shapes, {"dim": 0}, g, shape), 0)


def _scattered(g: Symbol, node: Forward, position: int) -> Symbol:
    _, index, source = node.operands
    if position:
        reader = "index_select" if OPS[node.op].vector_index else "gather"
        return g.op(reader, index, dim=node.attrs.get("dim", 0))
    return g.op(node.op, index, source.op("full_like", 0), **node.attrs)


# Their derivative is zero wherever they have one.
STEPS = frozenset({"ceil", "floor", "round", "trunc", "sign", "div_trunc"})
FORMULAS: dict[str, Formula] = {
    **{name: _view for name, op in OPS.items() if op.is_view and op.inverse},
    **{name: _of(formula) for name, formula in _POINTWISE.items()},
    "pow": _power,
    "maximum": _extremum("lt", "gt"),
    "minimum": _extremum("gt", "lt"),
    "fmod": _modulo("trunc"),
    "remainder": _modulo("floor"),
    "sum": _sum,
    **dict.fromkeys(("mean", "var_mean_mean"), _mean),
    **dict.fromkeys(("var", "var_mean_var"), _variance),
    **dict.fromkeys(("amax", "amin"), _extreme),
    "softmax": lambda g, node, _: node.result * (g - _total(g * node.result, node)),
    "log_softmax": lambda g, node, _: g - node.result.op("exp") * _total(g, node),
    "cumsum": lambda g, node, _: g + _total(g, node) - g.op("cumsum", **node.attrs),
    "matmul": _matmul,
    "linear": _linear,
    "cat": _cat,
    "stack": lambda g, node, position: g.op("select", index=position, **node.attrs),
    "pad": lambda g, node, _: g.op("pad", 0, widths=tuple(-n for n in node.attrs["widths"])),
    "roll": lambda g, node, _: g.op("roll", shift=-node.attrs["shift"], dim=node.attrs["dim"]),
    **dict.fromkeys(("flip", "triu", "tril"), lambda g, node, _: g.op(node.op, **node.attrs)),
    **dict.fromkeys(("slice_scatter", "slice_assigned"), _scattered_into("slice")),
    "select_scatter": _scattered_into("select"),
    "diagonal_scatter": _scattered_into("diagonal"),
    **dict.fromkeys(("index_select", "take_along_dim", "gather"), _gathered),
    "embedding": _embedded,
    **dict.fromkeys(("scatter", "index_copy", "index_put"), _scattered),
}
