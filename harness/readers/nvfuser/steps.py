"""A recorded nvFuser definition, and its source in the nvfuser_direct spelling."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fusecheck.ops.source import literal_source


class Unreadable(Exception):
    """What is wrong with a script and how to mend it. The reader adds the file and the line."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class DataType(enum.Enum):
    Double = "float64"
    Float = "float32"
    Half = "float16"
    BFloat16 = "bfloat16"
    Int = "int64"
    Int32 = "int32"
    Index = "index"
    Bool = "bool"
    ComplexFloat = "complex64"
    ComplexDouble = "complex128"
    UInt64 = "uint64"
    Float8_e4m3fn = "float8_e4m3fn"
    Float8_e5m2 = "float8_e5m2"
    Float8_e8m0fnu = "float8_e8m0fnu"
    Float4_e2m1fn = "float4_e2m1fn"
    Float4_e2m1fn_x2 = "float4_e2m1fn_x2"
    Null = "null"

    @property
    def torch_name(self) -> str:
        return "int64" if self is DataType.Index else str(self.value)


@dataclass(frozen=True, eq=False)
class Handle:
    """A value of the definition. A scalar has no rank."""

    name: str
    rank: int | None


@dataclass(frozen=True)
class Step:
    """One call on `fd` or `fd.ops`, with the arguments that nvfuser_direct takes."""

    op: str
    operands: tuple[Any, ...]
    keywords: dict[str, Any]
    results: tuple[Handle, ...]
    line: int | None

    @property
    def is_input(self) -> bool:
        symbolic_scalar = self.op == "define_scalar" and self.operands[0] is None
        return self.op == "define_tensor" or symbolic_scalar


def handles_in(values: Sequence[Any]) -> Iterator[Handle]:
    for value in values:
        if isinstance(value, Handle):
            yield value
        elif isinstance(value, list):
            yield from handles_in(value)


def definition_source(steps: Sequence[Step]) -> str:
    body = "".join(f"    {_statement(step)}\n" for step in steps)
    return f"def nvfuser_fusion_id0(fd: FusionDefinition) -> None:\n{body}"


def _statement(step: Step) -> str:
    owner = "fd" if step.op in ("define_tensor", "define_scalar", "add_output") else "fd.ops"
    arguments = [*map(_literal, step.operands)]
    arguments += [f"{key}={_literal(value)}" for key, value in step.keywords.items()]
    call = f"{owner}.{step.op}({', '.join(arguments)})"
    names = ", ".join(result.name for result in step.results)
    if step.op == "shape" and len(step.results) == 1:
        names = f"({names},)"
    return f"{names} = {call}" if names else call


def _literal(value: Any) -> str:
    if isinstance(value, Handle):
        return value.name
    if isinstance(value, DataType):
        return f"DataType.{value.name}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return literal_source(value)
