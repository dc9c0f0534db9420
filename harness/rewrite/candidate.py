"""Candidates: rewritten cases that eager may yet refuse."""

from collections.abc import Callable

from fusecheck.errors import InvalidCase, UsageError
from fusecheck.ir.case import Case
from fusecheck.ops.casefile import validate_case
from fusecheck.rewrite.prune import case_traces, pruned, without_unused_inputs

Candidate = Callable[[], Case]


def valid_case(candidate: Candidate, keep_dead: bool = False) -> Case | None:
    """The candidate without its dead code, if eager accepts it. This costs no compile."""
    try:
        case = (without_unused_inputs if keep_dead else pruned)(candidate())
        validate_case(case)
        case_traces(case)
    except (InvalidCase, UsageError):
        return None
    return case if case.program.outputs or case.program.writes else None
