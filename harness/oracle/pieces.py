"""Cutting a program where its bounds grow too wide. Each piece starts from eager's own values."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fusecheck.eager.arguments import (
    arguments_over,
    dtype_name,
    layout_of,
    literal_storage,
    storage_id,
)
from fusecheck.eager.execute import node_values, operands_of
from fusecheck.eager.trace import TensorInfo, Trace, has_constructs
from fusecheck.errors import Unsupported
from fusecheck.ir.case import Call, Input, Node, Program
from fusecheck.ir.verdict import Decided
from fusecheck.ops import OPS
from fusecheck.oracle.bounds.reference import Expected, ReferenceRun
from fusecheck.oracle.check import EagerOutOfBounds
from fusecheck.oracle.draws import Draws, has_draws
from fusecheck.oracle.elements import DECIDED_WIDTH, decided_elements, wrong_elements
from fusecheck.rewrite.functionalise import functionalise
from fusecheck.rewrite.regions import inlined

# A cut ends a fusion, but bounds as wide as DECIDED_WIDTH would let a slightly wrong op pass.
_WIDEST_IN_ULPS = 2**15
# For the search for an error that is known to be there, however small.
_FINEST_IN_ULPS = 2**5
_NARROW_SHARE = 0.97


@dataclass(frozen=True)
class Pieces:
    # All the pieces side by side, or None if the program needs no cut or takes none.
    program: Program | None
    # The values for the inputs that the cuts add.
    values: list[Tensor]
    # Of what the pieces return and store, or else the whole.
    decided: Decided


def in_pieces(program: Program, call: Call, storages: list[Tensor], fine: bool = False) -> Pieces:
    """Raises InvalidCase, or EagerOutOfBounds if the rules do not cover the program."""
    ulps = _FINEST_IN_ULPS if fine else _WIDEST_IN_ULPS
    if has_constructs(program):
        # Its regions and draws are checked with the whole. Their bounds may be wide there.
        return _without_constructs(program, call, storages, ulps)
    return _cut(program, call, storages, ulps)


def _cut(program: Program, call: Call, storages: list[Tensor], ulps: int) -> Pieces:
    try:
        program = functionalise(program, _infos(program, call, storages))
    except Unsupported:
        return Pieces(None, [], Decided())
    run, names = ReferenceRun(program, call, storages, "cpu"), program.fresh_names("c")
    # For each value that is cut, the input that takes its place in some of its readers.
    cuts: dict[str, str] = {}
    values, nodes, computed = [], [], set(program.results)

    def fed(name: str) -> str:
        if name not in computed or (expected := run.expected(name)).bounds is None:
            return name
        if name not in cuts:
            cuts[name] = next(names)
            values.append(expected.eager.clone())
            run.assume(cuts[name], values[-1])
        return cuts[name]

    def is_narrow(node: Node) -> bool:
        run.step(node)
        return OPS[node.op].is_view or all(_is_narrow(run.expected(n), ulps) for n in node.results)

    for node in program.nodes:
        if not node.written and not is_narrow(node):
            node = node.reading(fed)
            run.step(node)
        nodes.append(node)
    stored = [node.reads[1] for node in program.writes]
    compared = [run.expected(name) for name in dict.fromkeys([*cuts, *program.outputs, *stored])]
    if any(x.bounds is not None and wrong_elements(x.eager, x).any() for x in compared):
        raise EagerOutOfBounds
    counts = [(x.eager.numel(), decided_elements(x)) for x in compared]
    least = min((decided / count for count, decided in counts if count), default=0)
    inputs = (Input(n, dtype_name(x.dtype)) for n, x in zip(cuts.values(), values, strict=True))
    # In the order of the program, so that the first wrong output is the first wrong piece.
    outputs = (name for name in program.results if name in cuts or name in program.outputs)
    whole = replace(program, inputs=(*program.inputs, *inputs), nodes=tuple(nodes))
    return Pieces(
        replace(whole, outputs=tuple(outputs)) if cuts else None,
        values,
        Decided(sum(count for count, _ in counts), sum(count for _, count in counts), least),
    )


def _without_constructs(program: Program, call: Call, storages: list[Tensor], ulps: int) -> Pieces:
    call = Call(call.args, tuple(map(literal_storage, storages)))
    program, drawn = inlined(program, call), []
    if has_draws(program):
        draws = Draws(program, call)
        call, storages = draws.given(draws.of_eager(storages, 0, "cpu"), storages, "cpu")
        program, drawn = draws.replayed, arguments_over(call, storages)[-len(draws.nodes) :]
    found = _cut(program, call, storages, ulps)
    return replace(found, values=[*drawn, *found.values])


def _is_narrow(expected: Expected, ulps: int) -> bool:
    eager = expected.eager
    ulp = torch.finfo(eager.dtype).eps if eager.is_floating_point() else 1
    width = min(DECIDED_WIDTH, ulps * max(ulp, torch.finfo(torch.float32).eps))
    # One unknown index spoils all that is gathered with it.
    share = _NARROW_SHARE if eager.is_floating_point() or eager.is_complex() else 1
    return decided_elements(expected, width) >= share * eager.numel()


def _infos(program: Program, call: Call, storages: list[Tensor]) -> Trace:
    arguments = arguments_over(call, [storage.clone() for storage in storages])
    values = dict(zip(program.input_names, arguments, strict=True))
    for node in program.nodes if program.writes else ():
        values |= node_values(node, operands_of(node, values), "cpu")
    roots: dict[int, str] = {}
    return {
        name: TensorInfo(layout_of(x), dtype_name(x.dtype), roots.setdefault(storage_id(x), name))
        for name, x in values.items()
        if isinstance(x, Tensor)
    }
