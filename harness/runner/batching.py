"""Compiling several independent programs as one, which shares out a compile's fixed cost."""

from collections.abc import Iterable
from dataclasses import replace

from fusecheck.eager.trace import is_small
from fusecheck.ir.case import Call, Case, Number, Program, Storage, View
from fusecheck.ir.verdict import Failure
from fusecheck.triage.edits import renamed

Member = tuple[int, Case]


def batches(members: Iterable[Member]) -> list[list[Member]]:
    """Programs go together when they would be compiled in the same way and as often."""
    groups: dict[object, list[Member]] = {}
    for index, case in members:
        # Inputs that share storage change how the whole graph is compiled.
        alone = not all(is_small(c) and len(c.storages) == len(c.views) for c in case.calls)
        recompiles = len({call.args for call in case.calls}) > 1
        groups.setdefault(index if alone else (case.options, recompiles), []).append((index, case))
    return list(groups.values())


def combined(cases: list[Case]) -> Case:
    programs = [renamed(case.program, f"p{i}_".__add__) for i, case in enumerate(cases)]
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
            call = case.calls[min(number, len(case.calls) - 1)]
            shift = len(storages)
            args += [
                replace(a, storage=a.storage + shift) if isinstance(a, View) else a
                for a in call.args
            ]
            storages += call.storages
        calls.append(Call(tuple(args), tuple(storages)))
    return Case(program, tuple(calls), cases[0].options)


def member_at_fault(failure: Failure) -> int | None:
    """Its position among the combined cases. None for a failure of the whole, such as an error."""
    return int(failure.value[1:].partition("_")[0]) if failure.value else None
