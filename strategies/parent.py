"""The case that a variation starts from, and what a variation of it must keep to."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from fusecheck.eager.autocast import autocast_nodes
from fusecheck.eager.trace import (
    Trace,
    is_small,
    largest_value,
    runs_in_eager,
    trace,
    written_inputs,
)
from fusecheck.errors import InvalidCase, UsageError
from fusecheck.ir.case import Case, Node, Program
from fusecheck.ir.layout import layout_traits
from fusecheck.ops import OPS
from fusecheck.ops.validation import validate_case
from fusecheck.ops.vocabulary import LAYOUTS, Vocabulary
from fusecheck.rewrite.decompose import plainly_spelled
from fusecheck.rewrite.input_edits import constrained_inputs
from fusecheck.rewrite.prune import without_unused_inputs
from fusecheck.rewrite.spelling import plain_nodes, settled
from fusecheck.strategies.builder import MAX_RANK, MAX_VALUE_ELEMENTS, DeadEnd
from fusecheck.strategies.choices import Details
from fusecheck.strategies.constructs import checkable
from fusecheck.strategies.gradients import is_differentiable

Item = TypeVar("Item")

# A variation is no longer than this, or else than its parent.
MAX_OPS = 20
# Most changes are made blind, and eager refuses many.
_ATTEMPTS = 8


@dataclass(frozen=True)
class Parent:
    choose: Details
    vocabulary: Vocabulary
    case: Case
    # A second case, to splice with.
    other: Case | None = None

    @functools.cached_property
    def infos(self) -> Trace:
        return trace(self.case.program, self.case.calls[0])

    @functools.cached_property
    def constrained(self) -> set[str]:
        """The values whose data must stay in a range, and their aliases."""
        names = constrained_inputs(self.case) | constrained_inputs(plainly_spelled(self.case))
        roots = {self.infos[name].root for name in names if name in self.infos}
        return names | {name for name, info in self.infos.items() if info.root in roots}

    def pick(self, items: Iterable[Item]) -> Item:
        if not (listed := list(items)):
            raise DeadEnd
        return self.choose.pick(listed)

    def node(self, accept: Callable[[Node], object] = lambda _: True) -> tuple[int, Node]:
        return self.pick(
            (i, node) for i, node in enumerate(self.case.program.nodes) if accept(node)
        )

    def subject(self, node: Node) -> tuple[tuple[int, ...], str]:
        """The shape and dtype of the tensor that a node works on, or else of the one it makes."""
        operands = (arg for i, arg in enumerate(node.args) if i not in OPS[node.op].masks)
        info = self.infos[next((n for n in operands if n in self.infos), node.target)]
        return info.shape, info.dtype

    def changed(self, change: Callable[["Parent"], Case]) -> Case | None:
        """A valid case that differs by `change`, if a few attempts give one."""
        for _ in range(_ATTEMPTS):
            try:
                case = change(self)
                if case != self.case and (case := self._checked(case)) != self.case:
                    return case
            except (DeadEnd, InvalidCase, UsageError):
                continue
        return None

    def _checked(self, case: Case) -> Case:
        case, vocabulary = without_unused_inputs(case), self.vocabulary
        program, old = case.program, self.case.program
        validate_case(case)
        if len(program.nodes) > max(MAX_OPS, len(old.nodes)) or not program.nodes:
            raise DeadEnd
        limit = max(MAX_VALUE_ELEMENTS, largest_value(self.infos))
        if any(OPS[node.op].generic for node in program.all_nodes):
            # Before any kernel sees them: not all check their arguments, and sizes may be huge.
            _require(
                all(
                    largest_value(trace(program, c, shapes_only=True)) <= 4 * limit
                    for c in case.distinct_calls
                )
            )
            case = settled(case)
        for call in dict.fromkeys(case.calls):
            infos = trace(case.program, call)
            _require(largest_value(infos) <= limit * (1 if call is case.calls[0] else 4))
            _require(
                all(
                    len(i.shape) <= MAX_RANK and i.dtype in vocabulary.dtypes
                    for i in infos.values()
                )
            )
            _require("shared-writes" in vocabulary.features or not _writes_shared(program, infos))
            _require(is_small(call) or runs_in_eager(case.program, call))
            _require(not case.options.autocast or autocast_nodes(case.program, call))
        _require(infos.keys() >= set(program.outputs))
        _require(program.outputs or written_inputs(case.program, infos))
        known = {node.op for node in plain_nodes(self.case)}
        _require(all(node.op in known or vocabulary.allows(node.op) for node in plain_nodes(case)))
        _require(not program.has_gradients or is_differentiable(case))
        return checkable(vocabulary, replace(case, history=()))


def fits(vocabulary: Vocabulary, case: Case) -> bool:
    """Whether a case that came from elsewhere keeps to the vocabulary's ops, dtypes and layouts."""
    infos = trace(case.program, case.calls[0]).values()
    if any(len(info.shape) > MAX_RANK or info.dtype not in vocabulary.dtypes for info in infos):
        return False
    traits = {trait for view in case.calls[0].views for trait in layout_traits(view.layout)}
    if traits.intersection(LAYOUTS) - vocabulary.layouts:
        return False
    # An op that was named is wanted with whatever it comes down to.
    return bool(vocabulary.seeded_ops) or all(vocabulary.allows(n.op) for n in plain_nodes(case))


def _writes_shared(program: Program, infos: Trace) -> bool:
    written = written_inputs(program, infos)
    return len({infos[name].root for name in written}) < len(written)


def _require(condition: object) -> None:
    if not condition:
        raise DeadEnd
