"""Confirming a failure in a fresh process, after as few earlier cases as it needs."""

from dataclasses import replace

from fusecheck.execution.executor import Executor
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Failure, Verdict, same_failure
from fusecheck.reduce.passes import fewer
from fusecheck.reduce.shrink import repeats_for

_HISTORY_TRIES = 16


def run_afresh(executor: Executor, case: Case, failure: Failure) -> Verdict:
    return executor.check(case, fresh=True, repeats=3 * repeats_for(case, failure) - 2)


def confirmation(executor: Executor, case: Case, failure: Failure) -> Verdict | None:
    """A fresh process's verdict, if the case fails there in the same way."""
    verdict = run_afresh(executor, case, failure)
    return verdict if same_failure(verdict, failure) else None


def with_needed_history(
    executor: Executor, case: Case, failure: Failure, history: tuple[Case, ...]
) -> Case | None:
    """The case with as little of `history` as makes it fail, if any does."""
    if not history or not confirmation(executor, replace(case, history=history), failure):
        return None
    tries = iter(range(_HISTORY_TRIES))
    while len(history) > 1:
        for kept, _ in zip(fewer(len(history)), tries, strict=False):
            shorter = tuple(history[i] for i in kept)
            if confirmation(executor, replace(case, history=shorter), failure):
                history = shorter
                break
        else:
            break
    return replace(case, history=history)
