"""Telling a regression from an old defect: is the case worse here than it was?"""

import cmath
import contextlib
import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from fusecheck.execution.build import BuildLost
from fusecheck.execution.executor import Executor
from fusecheck.execution.jobs import Result
from fusecheck.ir.case import Case
from fusecheck.ir.signature import same_symptom
from fusecheck.ir.verdict import Check, Evidence, FailedCase, Failure, Verdict, same_failure
from fusecheck.reduce.shrink import repeats_for
from fusecheck.store.evidence import fails_only_here
from fusecheck.triage.builds import Builds

# What the baseline's result makes of a failure here.
# worse: that tensor was right, or nearly so. quieter: the baseline declined or raised, which any op
# of the program may have made it do. same: it has this very symptom. other: it failed otherwise.
Comparison = Literal["worse", "quieter", "same", "other", "no answer"]
# Checks what has failed, again, on a build.
Run = Callable[[Executor], Result]

_LOUD = {"unsupported": 1, "error": 2, "crash": 2, "timeout": 2, "out-of-memory": 2}
_SILENT = 3
# A hang is a regression only if the baseline is this much faster, and not just under the limit.
_HANG_MARGIN = 4
# Relative errors: one that is slight, and one that is gross beside any such.
_SLIGHT, _GROSS = 0.01, 0.25
# Repeats end at these limits, or once a failure has stayed away for so many rounds.
_MOST_ROUNDS, _MOST_SECONDS, _QUIET_ROUNDS = 80, 300.0, 16
# Against a history there is one pass to go by, so the failure must come every time.
_STEADY_ROUNDS = 8
_NUMBER = re.compile(r"-?(?:nan|inf|\d[\d.]*(?:e[-+]?\d+)?)")


@dataclass(frozen=True)
class Weighed:
    failed: FailedCase
    # How often it came again on each build, if that was too seldom to tell.
    here: int = 0
    there: int = 0


def comparison(failure: Failure, there: Result, timeout: float) -> Comparison:
    """`there` is the baseline's result for the calls up to the failing one."""
    verdict = there.verdict
    if verdict.status == "passed":
        just_made_it = failure.kind == "timeout" and there.seconds > timeout / _HANG_MARGIN
        return "no answer" if just_made_it else "worse"
    if not verdict.shortfalls:
        return "no answer"
    first = verdict.shortfalls[0]
    if first.kind in _LOUD or failure.kind in _LOUD or first.call < failure.call:
        if any(same_symptom(failure, other) for other in verdict.shortfalls):
            return "same"
        if first.kind in ("timeout", "out-of-memory"):
            return "no answer"
        is_quieter = _LOUD.get(failure.kind, _SILENT) > _LOUD.get(first.kind, _SILENT)
        return "quieter" if is_quieter else "other"
    # An old defect may spoil one tensor of a case, and a regression another.
    other = next((each for each in verdict.failures if _place(each) == _place(failure)), None)
    if other is None:
        # Gradients are compared only once all else is right.
        is_hidden = not failure.value or not first.value or failure.kind == "gradient" != first.kind
        return "other" if is_hidden else "worse"
    if relative_error(other) < _SLIGHT and relative_error(failure) > _GROSS:
        return "worse"
    return "same" if same_symptom(failure, other) else "other"


def _place(failure: Failure) -> tuple[object, ...]:
    return failure.value, failure.kind == "gradient"


def relative_error(failure: Failure) -> float:
    """The largest among the wrong elements that are shown. Memory shared wrongly changes none."""
    worst = 0.0 if failure.elements or failure.kind == "aliasing" else math.inf
    for element in failure.elements:
        got, expected = (_number(text) for text in (element.got, element.expected))
        is_finite = cmath.isfinite(got) and cmath.isfinite(expected) and expected
        worst = max(worst, abs(got - expected) / abs(expected) if is_finite else math.inf)
    return worst


def _number(source: str) -> complex:
    parts = [float(part) for part in _NUMBER.findall(source)]
    return complex(*parts[:2]) if parts else complex(source == "True")


def rerun(case: Case, failure: Failure, executor: Executor) -> Result:
    """The calls up to the failing one. Raises BuildLost."""
    start = replace(case, calls=case.calls[: failure.call + case.options.threads])
    is_whole = failure.kind == "unsupported"
    repeats = repeats_for(case, failure)
    return executor.execute(case if is_whole else start, repeats=repeats)


def screened(
    failed: FailedCase, run: Run, builds: Builds, minimal: bool
) -> tuple[FailedCase, Comparison]:
    """After one run on the baseline, so that a regression is as yet only suspected.

    Only a `minimal` case shows that the baseline raised for the very op that is now wrong.
    """
    assert builds.baseline
    past, timeout = failed.evidence, builds.tested.target.timeout
    there = run(builds.baseline)
    compared = [(failure, comparison(failure, there, timeout)) for failure in failed.failures]
    for failure, outcome in compared:
        if outcome == "worse" or (outcome == "quieter" and minimal):
            since = tuple(dict.fromkeys((builds.baseline_name, *past.since)))
            evidence = replace(past, change="regression", since=since, on_baseline=True)
            return replace(failed, failures=(failure,), evidence=evidence), outcome
    outcome = compared[0][1]
    change = "old" if outcome == "same" and past.change == "unknown" else past.change
    fails_there = False if outcome in ("same", "other") else None
    return replace(failed, evidence=replace(past, change=change, on_baseline=fails_there)), outcome


def weighed(failed: FailedCase, run: Run, builds: Builds) -> Weighed:
    """Repeat a suspected regression in fresh processes, until it is one or is none."""
    evidence = failed.evidence
    if evidence.weighed or not failed.is_regression:
        return Weighed(failed)
    confirmed = replace(failed, evidence=replace(evidence, weighed=True))
    if failed.failure.kind == "timeout":
        return _weighed_hang(confirmed, run, builds)
    return _repeated(confirmed, run, builds)


def _weighed_hang(failed: FailedCase, run: Run, builds: Builds) -> Weighed:
    """Hangs come and go like any race, so they too are repeated, with a shorter limit."""
    with contextlib.ExitStack() as stack:
        tested = stack.enter_context(builds.tested.seeking_hangs())
        baseline = stack.enter_context(builds.baseline.seeking_hangs()) if builds.baseline else None
        return _repeated(failed, run, Builds(tested, baseline), builds.tested.target.timeout)


def _repeated(failed: FailedCase, run: Run, builds: Builds, timeout: float = 0) -> Weighed:
    if builds.baseline and failed.evidence.on_baseline:
        limit = timeout or builds.tested.target.timeout
        return _against_baseline(failed, run, builds.tested, builds.baseline, limit)
    is_steady = not failed.failure.race and all(
        _fails_afresh(builds.tested, failed, run) for _ in range(_STEADY_ROUNDS)
    )
    return Weighed(failed if is_steady else _unknown(failed))


def _against_baseline(
    failed: FailedCase, run: Run, tested: Executor, baseline: Executor, timeout: float
) -> Weighed:
    failure, end = failed.failure, time.monotonic() + _MOST_SECONDS
    failures = latest = 0
    for rounds in range(1, _MOST_ROUNDS + 1):
        if _fails_afresh(tested, failed, run):
            failures, latest = failures + 1, rounds
        baseline.restart_elsewhere()
        outcome = comparison(failure, run(baseline), timeout)
        if outcome not in ("worse", "quieter"):
            evidence = Evidence("old" if outcome == "same" else "unknown", on_baseline=False)
            return Weighed(replace(failed, evidence=evidence), failures, 1)
        if fails_only_here(failures, rounds):
            tries = 1 if failures == rounds else math.ceil(3 * rounds / failures)
            return Weighed(replace(failed, evidence=replace(failed.evidence, tries=tries)))
        if rounds - latest >= _QUIET_ROUNDS or time.monotonic() > end:
            break
    return Weighed(_unknown(failed), failures)


def _fails_afresh(tested: Executor, failed: FailedCase, run: Run) -> bool:
    tested.restart_elsewhere()
    return any(same_symptom(failed.failure, other) for other in run(tested).verdict.shortfalls)


def _unknown(failed: FailedCase) -> FailedCase:
    return replace(failed, evidence=Evidence())


def guarding(check: Check, failed: FailedCase, builds: Builds) -> Check:
    """`check`, blind to what is no worse than on the baseline, so that a shrink cannot slip."""
    baseline = builds.baseline
    if not (baseline and failed.is_regression and failed.evidence.on_baseline):
        return check

    def guarded(case: Case, repeats: int) -> Verdict:
        verdict = check(case, repeats)
        if failure := same_failure(verdict, failed.failure) or verdict.failure:
            with contextlib.suppress(BuildLost):
                there, timeout = rerun(case, failure, baseline), baseline.target.timeout
                worse = [f for f in verdict.shortfalls if comparison(f, there, timeout) == "worse"]
                if worse:
                    return replace(verdict, failures=tuple(worse)) if verdict.failures else verdict
        return Verdict("invalid", reason="it is no worse than on the baseline")

    return guarded
