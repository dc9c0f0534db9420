"""Compiling several independent programs as one, which shares out a compile's fixed cost."""

import zlib
from dataclasses import replace
from typing import Generic, TypeVar

from fusecheck.eager.trace import has_constructs, is_small, trace, written_inputs
from fusecheck.ir.case import Call, Case, Number, Program, Storage, View
from fusecheck.ir.verdict import Failure
from fusecheck.ops.regions import TRACED_IN_EAGER

Member = TypeVar("Member")

# A small first batch gives an early first result.
_FIRST_BATCH = 4
# A rare kind of program waits for others through at most this many batches' worth of programs.
_PATIENCE = 4
# Each body is traced and compiled by itself, so a long batch saves little and may time out.
_WITH_BODIES, _MOST_WITH_BODIES = "bodies:", 4


class Batcher(Generic[Member]):
    """Collects programs that would be compiled in the same way and as often."""

    def __init__(self, size: int) -> None:
        self._size, self._added = size, 0
        self._groups: dict[str, list[Member]] = {}
        self._opened: dict[str, int] = {}
        self._wanted = min(size, _FIRST_BATCH)

    @property
    def has_waiting(self) -> bool:
        return bool(self._groups)

    def add(self, member: Member, case: Case) -> list[list[Member]]:
        """Take in a program, and return the batches that are now ready."""
        if self._size == 1 or not (kind := batch_kind(case)):
            return [[member]]
        self._added += 1
        self._opened.setdefault(kind, self._added)
        self._groups.setdefault(kind, []).append(member)
        ready = [
            kind
            for kind, members in self._groups.items()
            if len(members) >= self._wanted
            or (kind.startswith(_WITH_BODIES) and len(members) >= _MOST_WITH_BODIES)
            or self._added - self._opened[kind] >= _PATIENCE * self._size
        ]
        self._wanted = self._size if ready else self._wanted
        return [self._take(kind) for kind in ready]

    def take_one(self) -> list[Member]:
        """The largest batch that waits."""
        return self._take(max(self._groups, key=lambda kind: len(self._groups[kind])))

    def _take(self, kind: str) -> list[Member]:
        del self._opened[kind]
        return self._groups.pop(kind)


def batch_kind(case: Case) -> str:
    """Cases of one kind can share a batch. Empty for one that is compiled alone."""
    if case.history or not all(map(is_small, case.calls)):
        return ""
    recompiles = len(case.distinct_calls) > 1
    # One member's guard would recompile them all, and no kernel would meet sizes that are new.
    if recompiles and case.options.symbolic_sizes:
        return ""
    # A written input that shares its storage changes how the whole graph is compiled.
    writes_shared = any(_writes_shared(case, call) for call in case.calls)
    # Regions and their like are more often refused, which splits a batch.
    traits = case.program.has_gradients, has_constructs(case.program)
    kind = (case.options, recompiles, writes_shared, *traits)
    has_graphs = any(node.op in TRACED_IN_EAGER for node in case.program.all_nodes)
    return _WITH_BODIES * has_graphs + f"{zlib.crc32(repr(kind).encode()):x}"


def cost(case: Case) -> int:
    """Roughly how long its check takes, where one more plain op in a batch takes 1."""
    options, program = case.options, case.program
    compiling = (2 + len(program.all_nodes)) * len(case.distinct_calls)
    compiling *= (1 + program.has_gradients) * (1 + options.symbolic_sizes)
    is_alone = options.switches or options.symbolic_sizes or not is_small(case.calls[0])
    return compiling + 10 * bool(is_alone)


def _writes_shared(case: Case, call: Call) -> bool:
    if len(call.storages) == len(call.views):
        return False
    infos = trace(case.program, call)
    written = written_inputs(case.program, infos)
    return len({infos[name].root for name in written}) < len(written)


def combined(cases: list[Case]) -> Case:
    if len(cases) == 1:
        return cases[0]
    programs = [case.program.renamed(f"p{i}_".__add__) for i, case in enumerate(cases)]
    program = Program(
        tuple(parameter for part in programs for parameter in part.inputs),
        tuple(node for part in programs for node in part.nodes),
        tuple(name for part in programs for name in part.outputs),
    )
    calls = []
    for number in range(max(len(case.calls) for case in cases)):
        args: list[View | Number] = []
        storages: list[Storage] = []
        for case in cases:
            # Back to the first call, whose layouts need no further compile.
            call = case.calls[number if number < len(case.calls) else 0]
            shift = len(storages)
            args += [
                replace(a, storage=a.storage + shift) if isinstance(a, View) else a
                for a in call.args
            ]
            storages += call.storages
        calls.append(Call(tuple(args), tuple(storages)))
    return Case(program, tuple(calls), cases[0].options)


def member_at_fault(failure: Failure) -> int | None:
    """The position of the combined case that failed. None if the whole did, as with an error."""
    return int(failure.value[1:].partition("_")[0]) if failure.value else None
