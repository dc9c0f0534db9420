"""A case: one program, and the calls made against one compile of it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from fusecheck.ir.layout import Layout

Number = bool | int | float
Operand = str | Number  # A string names an input or an earlier node.
Attribute = bool | int | float | str | tuple[int, ...] | None  # A string names a dtype.
InputKind = Literal["tensor", "cpu_scalar", "number"]
ValueKind = Literal["whole", "real", "extreme", "wide", "ramp", "distinct", "literal"]


def _same_numbers(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """Python takes 1, 1.0 and True as equal, and 0.0 and -0.0. torch does not."""
    if first is second:
        return True
    if first != second:
        return False
    for a, b in zip(first, second, strict=True):
        if type(a) is not type(b) or (
            type(a) is float and math.copysign(1, a) != math.copysign(1, b)
        ):
            return False
    return True


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    kind: InputKind = "tensor"


@dataclass(frozen=True)
class Node:
    """One op. An in-place op writes its first operand and has an empty name."""

    name: str
    op: str
    args: tuple[Operand, ...]
    attrs: tuple[tuple[str, Attribute], ...] = ()

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Node)
            and (self.name, self.op, self.attrs) == (other.name, other.op, other.attrs)
            and _same_numbers(self.args, other.args)
        )

    @property
    def keywords(self) -> dict[str, Any]:
        return dict(self.attrs)

    @property
    def reads(self) -> list[str]:
        return [arg for arg in self.args if isinstance(arg, str)]

    @property
    def results(self) -> tuple[str, ...]:
        return (self.name,) if self.name else ()

    @property
    def written(self) -> str | None:
        return None if self.name else self.reads[0]

    @property
    def target(self) -> str:
        """The value that this node defines or writes."""
        return self.name or self.reads[0]


def make_node(name: str, op: str, *args: Operand, **attrs: Attribute) -> Node:
    return Node(name, op, args, tuple(sorted(attrs.items())))


@dataclass(frozen=True)
class Program:
    """Inputs, ops in order, and outputs."""

    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Values:
    """A recipe for a storage's contents. Complex literals alternate real and imaginary parts."""

    kind: ValueKind
    seed: int = 0
    low: int = -4
    high: int = 4
    literal: tuple[Number, ...] = ()

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Values)
            and (self.kind, self.seed) == (other.kind, other.seed)
            and (self.low, self.high) == (other.low, other.high)
            and _same_numbers(self.literal, other.literal)
        )


@dataclass(frozen=True)
class Storage:
    dtype: str
    length: int
    values: Values


@dataclass(frozen=True)
class View:
    """A tensor argument: a layout over one of its call's storages."""

    storage: int
    layout: Layout


@dataclass(frozen=True)
class Call:
    args: tuple[View | Number, ...]
    storages: tuple[Storage, ...]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Call)
            and _same_numbers(self.args, other.args)
            and self.storages == other.storages
        )

    @property
    def views(self) -> list[View]:
        return [arg for arg in self.args if isinstance(arg, View)]


@dataclass(frozen=True)
class Options:
    """Choices that the backend makes differently without changing the right answer."""

    symbolic_sizes: bool = False
    stride_zero_as_ordinary_axis: bool = False
    threads: int = 1
    enable: tuple[str, ...] = ()


@dataclass(frozen=True)
class Case:
    """A program and its calls. `history` holds cases that the same process must run first."""

    program: Program
    calls: tuple[Call, ...]
    options: Options = Options()
    history: tuple[Case, ...] = ()


Argument = tuple[Layout, Storage] | Number


def unshared_call(arguments: list[Argument]) -> Call:
    """A call in which every tensor has a storage of its own."""
    args: list[View | Number] = []
    storages: list[Storage] = []
    for argument in arguments:
        if isinstance(argument, tuple):
            args.append(View(len(storages), argument[0]))
            storages.append(argument[1])
        else:
            args.append(argument)
    return Call(tuple(args), tuple(storages))


def fitted_call(args: list[View | Number], storages: list[Storage]) -> Call:
    """A call with only the storages that `args` use, each just long enough for its views."""
    extents: dict[int, int] = {}
    for arg in args:
        if isinstance(arg, View):
            extents[arg.storage] = max(extents.get(arg.storage, 0), arg.layout.extent)
    position = {old: new for new, old in enumerate(extents)}
    return Call(
        tuple(View(position[a.storage], a.layout) if isinstance(a, View) else a for a in args),
        tuple(_with_length(storages[i], n) for i, n in extents.items()),
    )


def _with_length(storage: Storage, length: int) -> Storage:
    numbers = max(length, 1) * (2 if storage.dtype == "complex64" else 1)
    values = replace(storage.values, literal=storage.values.literal[:numbers])
    return Storage(storage.dtype, length, values)
