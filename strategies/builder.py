"""A program under construction. Each op runs in eager as it is added, which gives its shape."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from fusecheck.eager.arguments import dtype_name, layout_of, storage_contents, storage_id, view_of
from fusecheck.eager.execute import node_values
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import (
    Argument,
    Attribute,
    Input,
    InputKind,
    Node,
    Number,
    Storage,
    Values,
    make_node,
)
from fusecheck.ir.layout import Layout, may_self_overlap
from fusecheck.ops import OPS
from fusecheck.ops.record import Op
from fusecheck.strategies.choices import Details
from fusecheck.strategies.memory_layouts import MAX_INPUT_ELEMENTS, draw_layout, draw_shape
from fusecheck.strategies.swarm import SwarmConfig

MAX_VALUE_ELEMENTS = 8 * MAX_INPUT_ELEMENTS
MAX_RANK = 6


class DeadEnd(Exception):
    """The op that was drawn does not fit the program so far, so another is drawn."""


@dataclass(eq=False)
class Value:
    name: str
    tensor: torch.Tensor
    # The value that owns the storage; None for that value itself.
    base: Value | None = None
    is_input: bool = False
    writable: bool = True
    # Whether only the form that made it may read it, as when its size depends on data.
    hidden: bool = False

    @property
    def root(self) -> Value:
        return self.base or self

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def rank(self) -> int:
        return self.tensor.ndim

    @property
    def dtype(self) -> str:
        return dtype_name(self.tensor.dtype)


@dataclass(frozen=True)
class Scalar:
    """An input that is a Python number or a CPU scalar, used once as an operand."""

    name: str
    value: Number | torch.Tensor


Term = Value | Scalar | Number


class Builder:
    def __init__(self, choose: Details, swarm: SwarmConfig, max_ops: int) -> None:
        self.choose, self.swarm, self.max_ops = choose, swarm, max_ops
        self.inputs: list[tuple[Input, Argument]] = []
        self.nodes: list[Node] = []
        self.values: list[Value] = []
        # Values that are to be outputs even though something reads them.
        self.returned: list[Value] = []
        # Values that are to be no outputs, though nothing reads them.
        self.dead: list[Value] = []
        # Sizes that a motif needs to be large. The program is built small, and then enlarged.
        self.sizes_to_enlarge: tuple[int, ...] = ()
        self.max_elements = MAX_VALUE_ELEMENTS
        # The value that the next op must take first, while a motif is being built.
        self.focus: Value | None = None
        # How many regions are open.
        self.depth = 0

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Undo what was added if it comes to a dead end."""
        inputs, nodes, values = len(self.inputs), len(self.nodes), len(self.values)
        try:
            yield
        except DeadEnd:
            del self.inputs[inputs:], self.nodes[nodes:], self.values[values:]
        finally:
            self.focus = None

    def allows(self, *ops: str) -> bool:
        return all(map(self.swarm.vocabulary.weight, ops))

    def is_constant(self, value: Value) -> bool:
        """Whether it comes of factories and numbers alone."""
        constants = set[str]()
        for node in self.nodes:
            constants.update(node.results if constants.issuperset(node.reads) else ())
        return value.name in constants

    def emit(self, op: str, *terms: Term, **attrs: Attribute) -> Value:
        """Add an op. Returns its first result, or its target if it works in place."""
        if len(self.nodes) >= self.max_ops or not self.allows(op):
            raise DeadEnd
        record = OPS[op]
        attrs = {key: self.choose.pick(values) for key, values in record.floats.items()} | attrs
        attrs = {key: self.choose.pick(words) for key, words in record.choices.items()} | attrs
        node = make_node(("t",) * (0 if record.writes else record.results), op, **attrs)
        return self.append(replace(node, written_operand=record.written_operand), terms)

    def append(self, node: Node, terms: Sequence[Term]) -> Value:
        """Add a node like this one, on these operands."""
        record, name = OPS[node.op], f"t{len(self.nodes)}"
        names = tuple(f"{name}_{i}" if i else name for i in range(len(node.results)))
        args = tuple(t.name if isinstance(t, Value | Scalar) else t for t in terms)
        node = replace(node, results=names, args=args)
        try:
            results = node_values(node, [eager_operand(term) for term in terms], "cpu")
        except InvalidCase:
            raise DeadEnd from None
        for result in results.values():
            fits = result.numel() <= self.max_elements and result.ndim <= MAX_RANK
            if not fits or dtype_name(result.dtype) not in self.swarm.vocabulary.dtypes:
                raise DeadEnd
        self.nodes.append(node)
        tensors = [term for term in terms if isinstance(term, Value)]
        if not node.results:
            return tensors[0]
        for name, result in results.items():
            value = Value(name, result)
            if source := next(
                (t for t in tensors if storage_id(t.tensor) == storage_id(result)), None
            ):
                value.base = source.root
                value.writable = source.writable and self._can_write_through(record, result)
            value.writable &= not may_self_overlap(layout_of(result))
            self.values.append(value)
        return self.values[-len(results)]

    def _can_write_through(self, op: Op, view: torch.Tensor) -> bool:
        if may_self_overlap(layout_of(view)):
            return False
        if "any-view-writes" in self.swarm.vocabulary.features:
            # The bits of a NaN or of a rounded result are not defined, so bit-casts are only read.
            return not op.reads_bits
        return bool(op.inverse) and not op.broadcasts

    def new_input(
        self,
        shape: Sequence[int],
        dtype: str,
        values: Values | None = None,
        layout: Layout | None = None,
        *,
        writable: bool = False,
    ) -> Value:
        kinds, vocabulary = self.swarm.layouts, self.swarm.vocabulary
        if dtype not in vocabulary.dtypes or torch.Size(shape).numel() > self.max_elements:
            raise DeadEnd
        if not shape and "0-dim" not in vocabulary.layouts:
            raise DeadEnd
        layout = layout or draw_layout(self.choose, shape, kinds, writable=writable)
        values = replace(values or Values(self.swarm.values), seed=self.choose.seed())
        if self.swarm.values == "wide" and values.kind == "real":
            values = replace(values, kind="wide")
        return self.given_input(layout, Storage(dtype, layout.extent, values))

    def given_input(self, layout: Layout, storage: Storage) -> Value:
        name = self._declare(storage.dtype, "tensor", (layout, storage))
        tensor = view_of(storage_contents(storage), layout)
        value = Value(name, tensor, None, True, not may_self_overlap(layout))
        self.values.append(value)
        return value

    def new_number(self, number: Number) -> Scalar:
        dtype = "float64" if isinstance(number, float) else "int64"
        return Scalar(self._declare(dtype, "number", number), number)

    def new_cpu_scalar(self, dtype: str, values: Values) -> Scalar:
        storage = Storage(dtype, 1, replace(values, seed=self.choose.seed()))
        name = self._declare(dtype, "cpu_scalar", (Layout((), ()), storage))
        return Scalar(name, storage_contents(storage).view(()))

    def _declare(self, dtype: str, kind: InputKind, argument: Argument) -> str:
        name = f"x{len(self.inputs)}"
        self.inputs.append((Input(name, dtype, kind), argument))
        return name

    def dtype(self, allowed: Collection[str]) -> str:
        """One of this case's own dtypes if possible."""
        fitting = [dtype for dtype in self.swarm.dtypes if dtype in allowed]
        fitting = fitting or sorted(self.swarm.vocabulary.dtypes.intersection(allowed))
        if not fitting:
            raise DeadEnd
        return self.choose.pick(fitting)

    def shape(self, min_rank: int = 0) -> tuple[int, ...]:
        return draw_shape(self.choose, self.swarm.palette, self.swarm.layouts, min_rank)

    def size(self) -> int:
        return self.choose.pick(self.swarm.palette)

    def unread(self) -> list[Value]:
        """The computed values whose latest contents nothing has read yet."""
        by_name = {value.name: value for value in self.values}
        pending: dict[str, Value] = {}
        for node in self.nodes:
            for name in node.reads:
                pending.pop(name, None)
            for name in (*node.results, *(by_name[n].root.name for n in node.written)):
                if not by_name[name].is_input:
                    pending[name] = by_name[name]
        return list(pending.values())

    def existing(
        self, accept: Callable[[Value], bool], favour: Callable[[Value], bool] | None = None
    ) -> Value | None:
        """A value that fits, likelier an unread one, so that programs grow deep and narrow."""
        fitting = [value for value in reversed(self.values) if not value.hidden and accept(value)]
        if not fitting:
            return None
        favoured = [v for v in fitting if favour(v)] if favour else self.unread()
        return self.choose.weighted({value: 8 if value in favoured else 1 for value in fitting})


def eager_operand(term: Term) -> torch.Tensor | Number:
    if isinstance(term, Value):
        return term.tensor
    return term.value if isinstance(term, Scalar) else term
