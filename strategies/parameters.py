"""The parameters of torch's functions, read from their schemas, and values to give them."""

import functools
import inspect
import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch

from fusecheck.ir.case import Number
from fusecheck.ir.dtypes import FLOAT, INT, integer_range
from fusecheck.ops.arguments import Symbol
from fusecheck.ops.callees import callee, python_parameters
from fusecheck.ops.generic import base_name, is_aten
from fusecheck.strategies.builder import DeadEnd
from fusecheck.strategies.choices import Choices

AXIS = re.compile(r"(start_|end_)?(dim|axis)(\d|s|ension)?")

_SMALL = (0, 1, -1, 2, -2, 3, -3, 7, 8, 64)
_NARROW_LIMITS = (127, -128, 255, 256, 2**15, 2**24 + 1)
# Compilers narrow to 32 bits what seems to fit. These do not, or do until they are computed with.
_PAST_32_BITS = (2**31, 2**32 + 1, 2**40, -(2**31) - 1)
_NEAR_32_BITS = (2**31 - 1, -(2**31), 2**30 + 1, -(2**30) - 1)
_FRACTIONS = (0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 0.125, -0.125, 1.5, -2.5, 0.1, 1e-3, 1e4)
_INFINITE = (float("inf"), float("-inf"), float("nan"))
# A schema says only that these are strings.
_WORDS = {
    "approximate": ("tanh", "none"),
    "rounding_mode": ("floor", "trunc"),
    "reduction": ("none", "sum", "mean"),
    "reduce": ("sum", "prod", "mean", "amax", "amin"),
    "mode": ("constant", "reflect", "replicate", "circular", "nearest", "bilinear", "sum", "max"),
    "padding_mode": ("zeros", "border", "reflection"),
    "padding": ("same", "valid"),
    "side": ("left", "right"),
}
_FORMATS = ("contiguous_format", "preserve_format", "channels_last")


class Parameter(NamedTuple):
    name: str
    # As a schema has it, without Optional: "Tensor", "number", "int", "List[int]", "ScalarType".
    type: str
    is_optional: bool
    is_keyword: bool


def schema_parameters(overload: Any) -> tuple[Parameter, ...]:
    def type_of(argument: Any) -> str:
        return re.sub(r"Optional\[(.*)\]", r"\1", str(argument.real_type)).replace("SymInt", "int")

    arguments = overload._schema.arguments
    return tuple(
        Parameter(a.name, type_of(a), a.has_default_value(), a.kwarg_only) for a in arguments
    )


@functools.cache
def overloads(op: str) -> tuple[Any, ...]:
    """The ATen overloads that a generic node's op may come to, but for those with `out`."""
    packet = callee(f"aten.{base_name(op)}")
    if is_aten(op) or packet is None:
        return (callee(op),) if is_aten(op) else ()
    found = (getattr(packet, name) for name in packet.overloads())
    return tuple(filter(has_kernel, found))


def has_kernel(overload: Any) -> bool:
    """One without `out`. TorchScript's overloads for numbers and lists have none."""
    has_out = any(a.is_out for a in overload._schema.arguments)
    return torch._C._dispatch_has_kernel(overload.name()) and not has_out


@functools.cache
def signatures(op: str) -> tuple[tuple[Parameter, ...], ...]:
    """The ways to call it. A function in Python is typed by the schemas and by its defaults."""
    native = tuple(map(schema_parameters, overloads(op)))
    if not inspect.isfunction(callee(op)):
        return native
    types = {p.name: p.type for signature in native for p in signature}
    own = python_parameters(callee(op)).values()

    def typed(p: inspect.Parameter, twin: Parameter | None) -> Parameter:
        is_optional = p.default is not p.empty
        guess = twin.type if twin and not is_optional else type(p.default).__name__
        kind = "str" if type(p.default) is str else types.get(p.name, guess)
        return Parameter(p.name, kind, is_optional, p.kind == p.KEYWORD_ONLY)

    padded = (itertools.chain(each, itertools.repeat(None)) for each in native or [()])
    return tuple(dict.fromkeys(tuple(map(typed, own, twins)) for twins in padded))


def boundary_number(choose: Choices, dtype: str, old: Number = 1) -> Number:
    """A constant at a boundary, or near `old`, that a tensor of `dtype` can meet."""
    if dtype == "bool":
        return choose.pick((True, False, 2, 0.5))
    near = (-old, old + 1, old - 1, 2 * old)
    pools: dict[tuple[Number, ...], float] = {
        near: 2,
        _SMALL: 2,
        _FRACTIONS: 1 + 2 * (dtype in FLOAT),
    }
    pools |= dict.fromkeys((_NARROW_LIMITS, _PAST_32_BITS, _NEAR_32_BITS), 0.4 + (dtype in INT))
    pools[_INFINITE] = 0.5 * (dtype in FLOAT)
    held = integer_range(dtype) if dtype in INT else range(-(2**15), 2**15 + 1)
    if dtype not in (*INT, "float16"):
        held = integer_range("int64")
    fitting = {
        tuple(n for n in pool if type(n) is float or int(n) in held): weight
        for pool, weight in pools.items()
    }
    return choose.pick(choose.weighted({pool: w for pool, w in fitting.items() if pool}))


def boundary_integer(choose: Choices, name: str, shape: Sequence[int], old: int = 1) -> int:
    """An axis of a tensor of `shape`, or else a count or a position at one of its edges."""
    if AXIS.fullmatch(name):
        return choose.integer(-len(shape), max(len(shape) - 1, 0))
    size = choose.pick(shape or [1])
    edges = (size, size - 1, size + 1, -size, -size - 1, size // 2)
    return choose.pick(
        choose.weighted({(0, 1, 2, 3, -1): 3, (old + 1, old - 1, -old, 2 * old): 3, edges: 2})
    )


def drawn_value(
    choose: Choices, parameter: Parameter, shape: Sequence[int], dtype: str, dtypes: Collection[str]
) -> Any:
    """A constant for a call on a tensor of `shape` and `dtype`. Raises DeadEnd if none will do."""
    name = parameter.name
    match parameter.type:
        case "bool":
            return choose.chance(0.7)
        case "int" if "split" in name and shape:
            return choose.pick((1, 2, max(choose.pick(shape) // 2, 1), choose.pick(shape)))
        case "int":
            return boundary_integer(choose, name, shape)
        case "float":
            return choose.pick(_FRACTIONS)
        case "number":
            return boundary_number(choose, dtype)
        case "List[int]" if AXIS.fullmatch(name):
            axes = choose.shuffled(
                axis - len(shape) * choose.chance(0.3) for axis in range(len(shape))
            )
            return axes[: choose.pick((1, 2, len(shape)))]
        case "List[int]":
            size = choose.pick(shape or [1])
            cut = choose.integer(0, size)
            parts = [cut, size - cut], [1] * min(size, 8), [size // 2, size - size // 2]
            shapes = list(shape), choose.shuffled(shape), [-1, size], [-1], [1, *shape]
            small = [choose.integer(0, 3) for _ in range(choose.integer(1, 2))]
            return choose.pick(
                parts if "split" in name else shapes if name in ("size", "shape") else [small]
            )
        case "ScalarType":
            return Symbol(f"torch.{choose.pick(sorted(dtypes))}")
        case "MemoryFormat":
            return Symbol(f"torch.{choose.pick(_FORMATS)}")
        case "str" if name in _WORDS:
            return choose.pick(_WORDS[name])
    raise DeadEnd
