"""Generalising a shrunk case past its own ops, so that one defect comes to one case."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fusecheck.ir.case import Case, Node, make_node
from fusecheck.ir.signature import WRONG_DATA
from fusecheck.ir.verdict import Check, Failure
from fusecheck.reduce.passes import negation
from fusecheck.reduce.shrink import Shrunk, repeats_for, shrink
from fusecheck.rewrite import edits
from fusecheck.rewrite.candidate import Candidate, valid_case

# A longer case did not shrink, and is not worth a compile for each op.
_MOST_OPS = 6
# Beside a pointwise op, one of two other families. All three keep their operand's shape.
_OTHER_FAMILIES = ("cumsum", "flip")


def generalise(shrunk: Shrunk, check: Check) -> Shrunk:
    """The plainest case that must fail if this one does, which is mostly `shrunk` itself."""
    if shrunk.failure.kind not in WRONG_DATA or len(shrunk.case.program.nodes) > _MOST_OPS:
        return shrunk
    repeats = repeats_for(shrunk.case, shrunk.failure)

    def failing(candidate: Candidate) -> tuple[Case, Failure] | None:
        case = valid_case(candidate)
        failure = check(case, repeats).failure if case else None
        return (case, failure) if case and failure and failure.kind in WRONG_DATA else None

    def shrunk_again(case: Case, failure: Failure) -> Shrunk:
        again = shrink(case, failure, check)
        return replace(again, compiles=again.compiles + shrunk.compiles)

    # Shrinking keeps to one symptom, but an op that is wrong by itself explains any other.
    if alone := next(filter(None, map(failing, _each_op_alone(shrunk.case))), None):
        shrunk = shrunk_again(*alone)

    def in_other_families(case: Case) -> list[tuple[Case, Failure]]:
        """The failures of a one-op case with each other family's op. Empty unless all fail."""
        found = []
        for op in _OTHER_FAMILIES:
            node = case.program.nodes[-1]
            other = make_node(node.results, op, *node.reads[:1], dim=0)
            if not (failed := failing(partial(_only, case, other))):
                return []
            found.append(failed)
        return found

    for case, node in _negations(shrunk.case):
        plain = failing(partial(_only, case, node))
        if plain and (others := in_other_families(plain[0])):
            general = shrunk_again(*plain)
            # A second defect, of negation alone, lets that shrink drop what the first one needs.
            if general.case.program.nodes and not in_other_families(general.case):
                general = shrunk_again(*others[-1])
            return replace(general, any_op=True)
    return shrunk


def _each_op_alone(case: Case) -> Iterator[Candidate]:
    nodes = case.program.nodes

    def alone(position: int) -> Case:
        start = edits.truncated(case, position + 1)
        start = edits.with_program(start, outputs=nodes[position].results)
        return edits.cut(start, range(position), keep_layouts=True)

    if len(nodes) > 1 or not set(case.program.outputs) <= set(case.program.results):
        yield from (partial(alone, i) for i, node in enumerate(nodes) if node.results)


def _negations(case: Case) -> Iterator[tuple[Case, Node]]:
    """A negation of each input, and of a new one like each result."""
    program = case.program
    if not program.nodes:
        return
    for parameter in (each for each in program.inputs if each.kind == "tensor"):
        yield case, negation(edits.fresh_name(program), parameter)
    for name in program.nodes[-1].results:
        wider, _ = edits.with_input_like(case, name)
        yield wider, negation(edits.fresh_name(wider.program), wider.program.inputs[-1])


def _only(case: Case, node: Node) -> Case:
    node = node.in_place_of(case.program.nodes[-1])
    return edits.with_program(case, nodes=(node,), outputs=node.results)
