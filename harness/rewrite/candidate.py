"""Candidates: rewritten cases that eager may yet refuse."""

from collections.abc import Callable, Collection

from fusecheck.eager.trace import trace
from fusecheck.errors import InvalidCase, UsageError
from fusecheck.ir.case import Case
from fusecheck.ops import OPS
from fusecheck.ops.generic import is_aten
from fusecheck.ops.validation import validate_case
from fusecheck.rewrite.edits import excised
from fusecheck.rewrite.prune import case_traces, pruned, without_unused_inputs
from fusecheck.rewrite.spelling import generic_parts

Candidate = Callable[[], Case]


def valid_case(candidate: Candidate, keep_dead: bool = False) -> Case | None:
    """The candidate without its dead code, if eager accepts it. This costs no compile."""
    try:
        case = candidate()
        if any(OPS[node.op].generic for node in case.program.all_nodes):
            _require_defined_calls(case)
        case = (without_unused_inputs if keep_dead else pruned)(case)
        validate_case(case)
        case_traces(case)
    except (InvalidCase, UsageError):
        return None
    return case if case.program.outputs or case.program.writes else None


def _require_defined_calls(case: Case) -> None:
    validate_case(case)
    for call in case.distinct_calls:
        if any(OPS[node.op].generic and is_aten(node.op) for node in case.program.all_nodes):
            # Not every ATen kernel checks its operands' sizes before it writes.
            trace(case.program, call, shapes_only=True)
        generic_parts(case.program, call)


def without_ops(case: Case, names: Collection[str]) -> Case:
    """The rest of the case, fed with what those ops gave. The case itself if nothing is left."""
    positions = [i for i, node in enumerate(case.program.nodes) if node.op in names]
    return valid_case(lambda: excised(case, positions)) or case
