"""A case: one program, and the calls made against one compile of it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fusecheck.ir.dtypes import COMPLEX
from fusecheck.ir.layout import Layout

Number = bool | int | float
Operand = str | Number  # A string names an input or an earlier node.
Attribute = bool | int | float | str | tuple[int, ...] | None  # A string is mostly a dtype.
InputKind = Literal["tensor", "cpu_scalar", "number"]
ValueKind = Literal["whole", "real", "extreme", "wide", "ramp", "distinct", "literal"]
GradientLayout = Literal["contiguous", "expanded", "permuted", "gapped"]

# The one switch that changes the right answer, so that the reference runs under it too.
AUTOCAST = "autocast"
# The switch under which a compiler promises eager's random numbers.
FALLBACK_RANDOM = "fallback_random"


def _same_numbers(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """Equality that tells 1, 1.0 and True apart, and 0.0 from -0.0, and in which NaN is itself."""
    return first is second or (len(first) == len(second) and all(map(_same, first, second)))


def _same(a: Any, b: Any) -> bool:
    return type(a) is type(b) and (a.hex() == b.hex() if type(a) is float else a == b)


def _hash_of(items: tuple[Any, ...]) -> int:
    # Python hashes a NaN by its address.
    return hash(tuple(item.hex() if type(item) is float else item for item in items))


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    kind: InputKind = "tensor"
    requires_grad: bool = False
    # Whether it is a parameter or optimiser state, which one call leaves for the next.
    persistent: bool = False


@dataclass(frozen=True)
class Body:
    """A function that a region runs. It has names of its own, and reads only its inputs."""

    inputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]

    @property
    def program(self) -> Program:
        """For edits and look-ups. Its inputs have no dtypes."""
        return Program(tuple(Input(name, "") for name in self.inputs), self.nodes, self.outputs)

    @classmethod
    def of(cls, program: Program) -> Body:
        named = program.canonically_named()
        return cls(tuple(named.input_names), named.nodes, named.outputs)


@dataclass(frozen=True)
class Source:
    """Where a user wrote an op. `module` is a path as `named_modules` gives it."""

    file: str
    line: int
    module: str = ""


@dataclass(frozen=True)
class Node:
    """One op applied to operands. It defines results, writes operands in place, or both."""

    results: tuple[str, ...]
    op: str
    args: tuple[Operand, ...]
    attrs: tuple[tuple[str, Attribute], ...] = ()
    # The position in `args` of the tensor that it writes, or the positions of several.
    written_operand: int | tuple[int, ...] | None = None
    # A region's functions, such as the two branches of a cond.
    bodies: tuple[Body, ...] = ()
    # Only in the trace of a user's file. It is no part of the node's identity.
    source: Source | None = field(default=None, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and _same_numbers(self._flat(), other._flat())

    def __hash__(self) -> int:
        return _hash_of(self._flat())

    def _flat(self) -> tuple[object, ...]:
        attrs = itertools.chain(*self.attrs)
        return (self.results, self.op, self.written_operand, self.bodies, *self.args, None, *attrs)

    @property
    def keywords(self) -> dict[str, Any]:
        return dict(self.attrs)

    @property
    def reads(self) -> list[str]:
        return [arg for arg in self.args if isinstance(arg, str)]

    @property
    def written_positions(self) -> tuple[int, ...]:
        given = self.written_operand
        return (given,) if isinstance(given, int) else given or ()

    @property
    def written(self) -> tuple[str, ...]:
        return tuple(str(self.args[position]) for position in self.written_positions)

    @property
    def target(self) -> str:
        """This node's first result, or else the first value that it writes."""
        return (self.results or self.written)[0]

    def with_attrs(self, **changes: Attribute) -> Node:
        return replace(self, attrs=tuple(sorted((self.keywords | changes).items())))

    def in_place_of(self, other: Node) -> Node:
        return replace(self, source=other.source)

    def writing(self, positions: Sequence[int]) -> Node:
        written = positions[0] if len(positions) == 1 else tuple(positions) or None
        return replace(self, written_operand=written)

    def reading(self, operand_for: Callable[[str], Operand]) -> Node:
        """The node with each value that it reads replaced."""
        args = tuple(operand_for(arg) if isinstance(arg, str) else arg for arg in self.args)
        return replace(self, args=args)


def make_node(name: str | tuple[str, ...], op: str, *args: Operand, **attrs: Attribute) -> Node:
    """A node with the result or results `name`. With none, it writes its first operand."""
    results = (name,) if name and isinstance(name, str) else tuple(name)
    return Node(results, op, args, tuple(sorted(attrs.items())), None if results else 0)


@dataclass(frozen=True)
class Program:
    """Inputs, ops in order, and outputs."""

    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]

    @property
    def input_names(self) -> list[str]:
        return [parameter.name for parameter in self.inputs]

    @property
    def results(self) -> list[str]:
        return [name for node in self.nodes for name in node.results]

    @property
    def all_nodes(self) -> list[Node]:
        """With those within regions."""
        return [
            each
            for node in self.nodes
            for each in (node, *(n for body in node.bodies for n in body.program.all_nodes))
        ]

    @property
    def writes(self) -> list[Node]:
        return [node for node in self.nodes if node.written]

    @property
    def has_gradients(self) -> bool:
        return any(parameter.requires_grad for parameter in self.inputs)

    def users(self) -> dict[str, list[Node]]:
        """The use lists: for each value that is read, the nodes that read it, in order."""
        users: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                users.setdefault(name, []).append(node)
        return users

    def fresh_names(self, prefix: str) -> Iterator[str]:
        taken = {*self.input_names, *self.results}
        return (name for i in itertools.count() if (name := f"{prefix}{i}") not in taken)

    def with_uses_replaced(self, new: Mapping[str, Operand]) -> Program:
        """Every use of a key reads its value instead. An output cannot become a constant."""
        nodes = tuple(node.reading(lambda name: new.get(name, name)) for node in self.nodes)
        outputs = (v if isinstance(v := new.get(name), str) else name for name in self.outputs)
        return Program(self.inputs, nodes, tuple(outputs))

    def renamed(self, rename: Callable[[str], str]) -> Program:
        nodes = (replace(n, results=tuple(map(rename, n.results))) for n in self.nodes)
        return Program(
            tuple(replace(parameter, name=rename(parameter.name)) for parameter in self.inputs),
            tuple(node.reading(rename) for node in nodes),
            tuple(map(rename, self.outputs)),
        )

    def canonical_names(self) -> dict[str, str]:
        inputs = {name: f"x{i}" for i, name in enumerate(self.input_names)}
        return inputs | {name: f"t{i}" for i, name in enumerate(self.results)}

    def canonically_named(self) -> Program:
        return self.renamed(self.canonical_names().__getitem__)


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

    def __hash__(self) -> int:
        return _hash_of((self.kind, self.seed, len(self.literal), *self.literal[:16]))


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

    def __hash__(self) -> int:
        return _hash_of((*self.args, *self.storages))

    @property
    def views(self) -> list[View]:
        return [arg for arg in self.args if isinstance(arg, View)]

    def with_tensor(self, layout: Layout, storage: Storage) -> Call:
        """The call with one more argument, in a storage of its own."""
        return Call((*self.args, View(len(self.storages), layout)), (*self.storages, storage))


@dataclass(frozen=True)
class Options:
    """How a program is compiled and called."""

    symbolic_sizes: bool = False
    threads: int = 1
    # The names of the backend's own switches that are on.
    switches: tuple[str, ...] = ()
    # Whether the gradients that are compared are those of the inputs' gradients.
    double_backward: bool = False
    # How the gradients that the backward pass is given for the outputs lie in memory.
    gradient_layout: GradientLayout = "contiguous"

    @property
    def autocast(self) -> bool:
        return AUTOCAST in self.switches


@dataclass(frozen=True)
class Case:
    """A program and its calls. `history` holds cases that the same process must run first."""

    program: Program
    calls: tuple[Call, ...]
    options: Options = Options()
    history: tuple[Case, ...] = ()

    @property
    def distinct_calls(self) -> list[Call]:
        """One call for each distinct set of layouts and numbers."""
        return list({call.args: call for call in self.calls}.values())


Argument = tuple[Layout, Storage] | Number


def unshared_call(arguments: list[Argument]) -> Call:
    """A call in which every tensor has a storage of its own."""
    call = Call((), ())
    for argument in arguments:
        if isinstance(argument, tuple):
            call = call.with_tensor(*argument)
        else:
            call = replace(call, args=(*call.args, argument))
    return call


def fitted_call(args: Sequence[View | Number], storages: Sequence[Storage]) -> Call:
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
    numbers = max(length, 1) * (2 if storage.dtype in COMPLEX else 1)
    values = replace(storage.values, literal=storage.values.literal[:numbers])
    return Storage(storage.dtype, length, values)
