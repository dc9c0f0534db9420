"""Which ops and inputs a program's results depend on."""

from collections.abc import Collection
from dataclasses import replace

from fusecheck.eager.trace import Trace, trace
from fusecheck.ir.case import Case, Node, Program, fitted_call


def live_nodes(program: Program, traces: list[Trace], observed: Collection[str]) -> list[Node]:
    """The nodes that can affect the final contents of the `observed` values in any call."""

    def storages(name: str) -> set[tuple[int, str]]:
        return {(i, infos[name].root) for i, infos in enumerate(traces) if name in infos}

    needed = set(observed)
    read = {storage for name in observed for storage in storages(name)}
    live = []
    for node in reversed(program.nodes):
        if needed.intersection(node.results) or any(read & storages(n) for n in node.written):
            live.append(node)
            needed.update(node.reads)
            read.update(storage for name in node.reads for storage in storages(name))
    return live[::-1]


def case_traces(case: Case) -> list[Trace]:
    """One trace for each distinct set of layouts among the calls."""
    return [trace(case.program, call) for call in case.distinct_calls]


def pruned(case: Case, watched_inputs: Collection[str] | None = None) -> Case:
    """Drop what affects neither an output nor a watched input (by default, any input)."""
    program = case.program
    watched = program.input_names if watched_inputs is None else watched_inputs
    traces = case_traces(case) if program.writes else []
    nodes = live_nodes(program, traces, [*program.outputs, *watched])
    return without_unused_inputs(replace(case, program=replace(program, nodes=tuple(nodes))))


def without_unused_inputs(case: Case) -> Case:
    program = case.program
    used = {*program.outputs, *program.users()}
    kept = [i for i, parameter in enumerate(program.inputs) if parameter.name in used]
    if len(kept) == len(program.inputs):
        return case
    return replace(
        case,
        program=replace(program, inputs=tuple(program.inputs[i] for i in kept)),
        calls=tuple(fitted_call([c.args[i] for i in kept], c.storages) for c in case.calls),
    )
