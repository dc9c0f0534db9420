"""The text of one FusionDefinition, built a line at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fusecheck.errors import Unsupported
from fusecheck.ir.case import Number
from fusecheck.ir.dtypes import COMPLEX, FLOAT, FLOAT8, HALF
from fusecheck.ops.source import literal_source

DATA_TYPES = {
    "bool": "DataType.Bool",
    "int32": "DataType.Int32",
    "int64": "DataType.Int",
    "float16": "DataType.Half",
    "bfloat16": "DataType.BFloat16",
    "float32": "DataType.Float",
    "float64": "DataType.Double",
    "complex64": "DataType.ComplexFloat",
    "complex128": "DataType.ComplexDouble",
    "float8_e4m3fn": "DataType.Float8_e4m3fn",
    "float8_e5m2": "DataType.Float8_e5m2",
}
_HANDLE = re.compile(r"\b[TS]\d+\b")

# A literal, or the source of a scalar that is known only at run time.
Size = int | str


def data_type(dtype: str) -> str:
    if dtype not in DATA_TYPES:
        raise Unsupported(f"nvFuser has no {dtype}")
    return DATA_TYPES[dtype]


def working(dtype: str) -> str:
    """The dtype to compute in. nvFuser's half arithmetic returns float32, so we cast up first."""
    return "float32" if dtype in HALF else dtype


@dataclass(frozen=True)
class Handle:
    """A tensor in the definition, with the dtype that nvFuser gives it."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    # Whether an axis longer than 1 may be a broadcast to nvFuser.
    expanded: bool = False
    # Whether it still carries reduced axes, which some bindings count as real ones.
    reduced: bool = False

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ScalarInput:
    name: str

    def __str__(self) -> str:
        return self.name


Term = Handle | ScalarInput | Number


class Definition:
    def __init__(self, symbolic: bool, inputs: int) -> None:
        self.symbolic = symbolic
        self._inputs = inputs
        self._lines: dict[str, str] = {}

    def _assign(self, letter: str, expression: str) -> str:
        name = f"{letter}{self._inputs + len(self._lines)}"
        self._lines[name] = expression
        return name

    def tensor(
        self, op: str, shape: Sequence[int], dtype: str, /, *args: Any, **keywords: Any
    ) -> Handle:
        """Add a call of `op`, which may end in a subscript to pick one of several results."""
        name, bracket, index = op.partition("[")
        handle = self._assign("T", _call(name, args, keywords) + bracket + index)
        operands = [h for arg in args for h in (arg if isinstance(arg, list) else [arg])]
        expanded = any(isinstance(operand, Handle) and operand.expanded for operand in operands)
        return Handle(handle, tuple(shape), dtype, expanded)

    def like(self, op: str, x: Handle, /, *args: Any, **keywords: Any) -> Handle:
        """An op on `x` that keeps its shape and dtype."""
        return self.tensor(op, x.shape, x.dtype, x, *args, **keywords)

    def scalar_op(self, op: str, *args: Size) -> str:
        return self._assign("S", _call(op, args, {}))

    def constant(self, number: Number, dtype: str) -> str:
        """A constant of the kind of `dtype`, as wide as Python's own numbers."""
        if dtype == "bool":
            text, kind = repr(bool(number)), "Bool"
        elif dtype in COMPLEX:
            text, kind = literal_source(complex(number)), "ComplexDouble"
        elif dtype in FLOAT | FLOAT8:
            text, kind = literal_source(float(number)), "Double"
        else:
            text, kind = repr(int(number)), "Int"
        return self._assign("S", f"fd.define_scalar({text}, dtype=DataType.{kind})")

    def cast(self, x: Handle, dtype: str) -> Handle:
        if x.dtype == dtype:
            return x
        return self.tensor("cast", x.shape, dtype, x, dtype=data_type(dtype))

    def operand(self, term: Term, dtype: str) -> Handle | ScalarInput | str:
        if isinstance(term, Handle):
            return self.cast(term, dtype)
        return term if isinstance(term, ScalarInput) else self.constant(term, dtype)

    def without_reduced_axes(self, x: Handle) -> Handle:
        return self.like("set", x) if x.reduced else x

    def size(self, x: Handle, axis: int) -> Size:
        return f"{x}.size({axis})" if self.symbolic and x.shape[axis] != 1 else x.shape[axis]

    def sizes(self, x: Handle) -> list[Size]:
        return [self.size(x, axis) for axis in range(len(x.shape))]

    def product(self, sizes: Sequence[Size]) -> Size:
        total: Size = 1
        for size in sizes:
            if isinstance(total, int) and isinstance(size, int):
                total *= size
            elif size != 1:
                total = size if total == 1 else self.scalar_op("mul", *_scalar_first(total, size))
        return total

    def broadcast_to(self, x: Handle, like: Handle) -> Handle:
        return self.grown(x, like.shape, self.sizes(like))

    def grown(self, x: Handle, shape: tuple[int, ...], sizes: list[Size]) -> Handle:
        if x.shape == shape:
            return x
        kept = list(range(len(shape) - len(x.shape), len(shape)))
        result = self.tensor(
            "broadcast_in_dim", shape, x.dtype, x, shape=sizes, broadcast_dims=kept
        )
        return replace(result, expanded=True)

    def finished(self, endings: list[str]) -> list[str]:
        """The lines that `endings` need and then `endings`, with names numbered afresh."""
        needed = set(_HANDLE.findall(" ".join(endings)))
        for name, expression in reversed(self._lines.items()):
            if name in needed:
                needed.update(_HANDLE.findall(expression))
        kept = [name for name in self._lines if name in needed]
        renamed = {name: f"{name[0]}{self._inputs + i}" for i, name in enumerate(kept)}
        lines = [*(f"{name} = {self._lines[name]}" for name in kept), *endings]
        return [_HANDLE.sub(lambda match: renamed.get(match[0], match[0]), line) for line in lines]


def _scalar_first(one: Size, other: Size) -> tuple[Size, Size]:
    return (other, one) if isinstance(one, int) else (one, other)


def _call(op: str, args: Sequence[Any], keywords: dict[str, Any]) -> str:
    parts = [*map(_text, args), *(f"{key}={_text(value)}" for key, value in keywords.items())]
    return f"fd.ops.{op}({', '.join(parts)})"


def _text(value: Any) -> str:
    return f"[{', '.join(map(_text, value))}]" if isinstance(value, list | tuple) else str(value)


@dataclass(frozen=True)
class Site:
    """One op to lower: its operands, its attributes, and what eager returns."""

    op: str
    operands: list[Term]
    attrs: dict[str, Any]
    shape: tuple[int, ...]
    dtype: str
    # The dtype in which eager combines the operands of a pointwise op.
    common: str

    def tensor(self, position: int = 0) -> Handle:
        operand = self.operands[position]
        if not isinstance(operand, Handle):
            raise Unsupported(f"{self.op} of a number")
        return operand
