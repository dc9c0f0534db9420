"""Steering programs away from known issues, since a program that meets one tests nothing else."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from fusecheck.backends.base import Driver
from fusecheck.errors import Unsupported
from fusecheck.ir.case import Case
from fusecheck.rewrite.candidate import valid_case
from fusecheck.rewrite.decompose import faithful_parts
from fusecheck.rewrite.edits import canonically_named
from fusecheck.store.issues import Issue
from fusecheck.triage.diagnose import diagnosis_of
from fusecheck.triage.occurrences import occurrences

_MAX_REPAIRS = 12


def steered(
    case: Case, driver: Driver, issues: Sequence[Issue], stands: Callable[[Issue], bool]
) -> tuple[Case, list[Issue]]:
    """The case without the triggers that can be taken out, and the issues that it now avoids.

    `stands` tells whether an issue still fails. It is asked only of those that are met.
    """
    avoided: dict[str, Issue] = {}
    for _ in range(_MAX_REPAIRS):
        repairs = (r for form in forms(case, driver) for r in _repairs(form, driver, issues))
        if (repair := next((r for r in repairs if stands(r[0])), None)) is None:
            break
        avoided[repair[0].key], case = repair
    return (canonically_named(case) if avoided else case), list(avoided.values())


def forms(case: Case, driver: Driver) -> Iterator[Case]:
    """The case, and its composite ops' parts if the backend is given those."""
    yield case
    with contextlib.suppress(Unsupported):
        if driver.language != "pytorch" and (parts := faithful_parts(case)) != case:
            yield parts


def _repairs(case: Case, driver: Driver, issues: Sequence[Issue]) -> Iterator[tuple[Issue, Case]]:
    diagnoses = {issue.key: diagnosis_of(driver, issue.signature) for issue in issues}
    cures = {key: each.cure for key, each in diagnoses.items() if each and each.cure}
    tried = set[str]()
    for found in occurrences(case, (issue for issue in issues if issue.key not in cures)):
        # Most data meets no defect, and plain data would miss others.
        if not found.trigger.needs_data and found.issue.key not in tried:
            tried.add(found.issue.key)
            if (repaired := found.taken_out()) and repaired.program.nodes:
                yield found.issue, repaired
    for issue in (issue for issue in issues if issue.key in cures):
        if (repaired := valid_case(partial(cures[issue.key], case), True)) and repaired != case:
            yield issue, repaired
