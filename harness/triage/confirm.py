"""Confirming a failure in a fresh process, after as few earlier cases as it needs."""

from dataclasses import replace

from fusecheck.execution.checker import Checker
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Failure, Verdict, same_failure
from fusecheck.reduce.passes import fewer
from fusecheck.reduce.shrink import repeats_for

_HISTORY_TRIES = 16
# Some defects depend on where the compiler's objects lie in memory, and so on the compile.
STEADY_COMPILES = 5


def run_afresh(checker: Checker, case: Case, failure: Failure) -> Verdict:
    return checker.check_fresh(case, repeats=3 * repeats_for(case, failure) - 2)


def confirmation(checker: Checker, case: Case, failure: Failure) -> Verdict | None:
    """A fresh process's verdict, if the case fails there in the same way."""
    verdict = run_afresh(checker, case, failure)
    return verdict if same_failure(verdict, failure) else None


def fails_steadily(checker: Checker, case: Case, failure: Failure) -> bool:
    """Whether the case fails in every fresh process, so that an earlier pass was no luck."""
    tries = 1 if failure.kind == "timeout" else STEADY_COMPILES
    verdicts = (checker.check_elsewhere(case) for _ in range(tries))
    return all((again := same_failure(each, failure)) and not again.race for each in verdicts)


def passes_afresh(checker: Checker, case: Case) -> bool:
    return checker.check_elsewhere(case).status == "passed"


def with_needed_history(
    checker: Checker, case: Case, failure: Failure, history: tuple[Case, ...]
) -> Case | None:
    """The case with as little of `history` as makes it fail, if any does."""
    if not history or not confirmation(checker, replace(case, history=history), failure):
        return None
    tries = iter(range(_HISTORY_TRIES))
    while len(history) > 1:
        for kept, _ in zip(fewer(len(history)), tries, strict=False):
            shorter = tuple(history[i] for i in kept)
            if confirmation(checker, replace(case, history=shorter), failure):
                history = shorter
                break
        else:
            break
    return replace(case, history=history)
