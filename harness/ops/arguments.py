"""The arguments of a generic node: constants, and a field for each operand, as in `{0}, dim=-1`.

case.json is data. So this text is parsed, and only what the parser gave is ever printed as source.
"""

import ast
import functools
import keyword
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

_SYMBOL = re.compile(
    r"device|torch\.(\w+_format|channels_last(_3d)?|strided|bool|(u?int|b?float|complex)\d\w*)",
    re.ASCII,
)
# Words such as "mean", and einsum's equations.
_WORD = re.compile(r"([A-Za-z_ ,>-]|\.\.\.){0,40}")
_KEYWORD = re.compile(r"[A-Za-z_]\w{0,39}", re.ASCII)
_MAX_LENGTH = 20_000


@dataclass(frozen=True)
class Field:
    """Stands for the node's operand at this position."""

    position: int


@dataclass(frozen=True)
class Symbol:
    """`device`, or a name in torch such as a dtype's."""

    source: str


class Arguments(NamedTuple):
    positional: tuple[Any, ...]
    keywords: Mapping[str, Any]

    def mapped(self, change: Callable[[Any], Any]) -> "Arguments":
        """With each leaf changed, in the order of the text."""

        def inner(value: Any) -> Any:
            if isinstance(value, slice):
                return slice(inner(value.start), inner(value.stop), inner(value.step))
            if isinstance(value, list | tuple):
                return (list if isinstance(value, list) else tuple)(map(inner, value))
            return change(value)

        return Arguments(inner(self.positional), {k: inner(v) for k, v in self.keywords.items()})

    @property
    def leaves(self) -> list[Any]:
        found: list[Any] = []
        self.mapped(found.append)
        return found

    def with_leaf(self, place: int, value: Any) -> "Arguments":
        leaves = self.leaves
        rest = iter([*leaves[:place], value, *leaves[place + 1 :]])
        return self.mapped(lambda _: next(rest))

    def source(self, operands: Sequence[str] | None = None) -> str:
        """As a node holds it, or with these operands. Raises ValueError for what it cannot hold."""
        keywords = (f"{k}={value_source(v, operands)}" for k, v in self.keywords.items())
        return ", ".join([*(value_source(v, operands) for v in self.positional), *keywords])


def value_source(value: Any, operands: Sequence[str] | None = None) -> str:
    inner = functools.partial(value_source, operands=operands)
    match value:
        case Field(position):
            return f"{{{position}}}" if operands is None else operands[position]
        case Symbol(source) if _SYMBOL.fullmatch(source):
            return source
        case str() if _WORD.fullmatch(value):
            return f'"{value}"'
        case None | bool():
            return repr(value)
        case int() if -(2**63) <= value < 2**63:
            return repr(int(value))
        case float():
            return repr(float(value)) if math.isfinite(value) else f'float("{float(value)}")'
        case complex():
            return f"complex({inner(value.real)}, {inner(value.imag)})"
        case slice():
            return f"slice({inner(value.start)}, {inner(value.stop)}, {inner(value.step)})"
        case list():
            return f"[{', '.join(map(inner, value))}]"
        case tuple():
            return f"({', '.join(map(inner, value))}{',' * (len(value) == 1)})"
    if value is ...:
        return "..."
    raise ValueError("it is no constant that a case can hold")


@functools.lru_cache(maxsize=4096)
def parsed_arguments(text: str) -> Arguments:
    """Raises ValueError unless the text holds only constants and fields."""
    try:
        call = ast.parse(f"f({text})", mode="eval").body if len(text) <= _MAX_LENGTH else None
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise ValueError("it is no list of arguments")
        keywords = {each.arg or "": _value(each.value) for each in call.keywords}
        if not all(_KEYWORD.fullmatch(name) and not keyword.iskeyword(name) for name in keywords):
            raise ValueError("a keyword is no name")
        arguments = Arguments(tuple(map(_value, call.args)), keywords)
        arguments.source()
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        raise ValueError("it is no list of arguments") from None
    return arguments


def _value(tree: ast.expr) -> Any:
    match tree:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.Set([ast.Constant(int(position))]):
            return Field(int(position))
        case ast.List(items):
            return list(map(_value, items))
        case ast.Tuple(items):
            return tuple(map(_value, items))
        case ast.Call(ast.Name("float"), [ast.Constant("inf" | "-inf" | "nan" as name)], []):
            return float(name)
        case ast.Call(ast.Name("slice"), [_, _, _] as parts, []):
            return slice(*map(_value, parts))
        case ast.Call(ast.Name("complex"), [_, _] as parts, []):
            if all(type(part) in (int, float) for part in map(_value, parts)):
                return complex(*map(_value, parts))
    return Symbol(ast.unparse(tree))
