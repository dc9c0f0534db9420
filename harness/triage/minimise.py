"""Shrinking a failure, and confirming the result in a fresh process."""

from collections.abc import Callable
from dataclasses import dataclass

from fusecheck.backends.base import Shortcut
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Check, FailedCase, Failure, Verdict, same_failure
from fusecheck.reduce.generalise import generalise
from fusecheck.reduce.shrink import Shrunk, repeats_for, shrink
from fusecheck.store.messages import Suspect
from fusecheck.triage.builds import Builds
from fusecheck.triage.compare import guarding
from fusecheck.triage.confirm import confirmation, run_afresh, with_needed_history
from fusecheck.triage.diagnose import diagnosis_of
from fusecheck.triage.matcher import Match

# Takes a case that has no op to spare, or the same once nothing of it can be plainer.
Recognise = Callable[[FailedCase | Shrunk], Match | None]


@dataclass(frozen=True)
class Minimal:
    shrunk: Shrunk
    # A fresh process's verdict, if the case fails there too.
    confirmed: Verdict | None


@dataclass(frozen=True)
class Elusive:
    """The failure does not come again in a fresh process, which says this instead."""

    verdict: Verdict


def minimised(suspect: Suspect, builds: Builds, recognise: Recognise) -> Minimal | Match | Elusive:
    """Shrink in the process at hand, which is quick, unless the failure turns out to be known."""
    failed, tested = suspect.failed, builds.tested
    shortcut = _shortcut_for(failed, builds)
    found = _shrunk(suspect, builds, recognise, shortcut)
    if shortcut and isinstance(found, Shrunk) and not _fails(builds, failed, found):
        # The shortcut has led to a failure of its own.
        found, shortcut = _shrunk(suspect, builds, recognise, None), None
    if isinstance(found, Match):
        return found
    match = recognise(found)
    # Only now, since an entry may name the very ops that this takes away.
    if not match and not diagnosis_of(tested.driver, suspect.signature):
        general = generalise(found, _check(suspect, builds, shortcut))
        found, match = general, None if general is found else recognise(general)
    if match:
        return match
    for _ in range(failed.evidence.tries):
        if confirmed := confirmation(tested, found.case, found.failure):
            return Minimal(found, confirmed)
    return _minimised_afresh(suspect, builds, recognise, found.compiles)


def _shrunk(
    suspect: Suspect, builds: Builds, recognise: Recognise, shortcut: Shortcut | None
) -> Shrunk | Match:
    failed, match = suspect.failed, None

    def is_known(case: Case, failure: Failure) -> bool:
        nonlocal match
        match = recognise(FailedCase(case, (failure,), failed.index, failed.evidence))
        return match is not None

    rough = shortcut and _guarded(builds.check_like(failed, shortcut=shortcut), suspect, builds)
    check = _check(suspect, builds, shortcut)
    shrunk = shrink(failed.case, failed.failure, check, is_known=is_known, rough_check=rough)
    return match or shrunk


def _minimised_afresh(
    suspect: Suspect, builds: Builds, recognise: Recognise, compiles: int
) -> Minimal | Match | Elusive:
    """Start again with a fresh process for each step, since the failure needs a past."""
    tested, case, failure = builds.tested, suspect.failed.case, suspect.failed.failure
    again = run_afresh(tested, case, failure)
    alone = same_failure(again, failure) is not None
    if alone and failure.kind == "timeout":
        # Shrinking went by a shorter limit, and would again end at a merely slow case.
        return Minimal(Shrunk(case, failure, frozenset(), compiles, finished=False), again)
    history = () if again.status == "fault" else suspect.history
    start = case if alone else with_needed_history(tested, case, failure, history)
    if start is None:
        return Elusive(again)
    check = _guarded(builds.check_like(suspect.failed, fresh=True), suspect, builds)
    shrunk = shrink(start, failure, check)
    return recognise(shrunk) or Minimal(shrunk, confirmation(tested, shrunk.case, shrunk.failure))


def _check(suspect: Suspect, builds: Builds, shortcut: Shortcut | None) -> Check:
    """Runs the compiler only where the shortcut fails, so no failure of that alone is believed."""
    whole = _guarded(builds.check_like(suspect.failed), suspect, builds)
    quick = builds.check_like(suspect.failed, shortcut=shortcut)

    def check(case: Case, repeats: int) -> Verdict:
        verdict = quick(case, repeats)
        return whole(case, repeats) if verdict.shortfalls else verdict

    return check if shortcut else whole


def _guarded(check: Check, suspect: Suspect, builds: Builds) -> Check:
    """`check`, blind to what would lead out of the failure's class or to an old defect."""
    if diagnosis := diagnosis_of(builds.tested.driver, suspect.signature):
        check = diagnosis.preserving(check, suspect.failed.failure)
    return guarding(check, suspect.failed, builds)


def _shortcut_for(failed: FailedCase, builds: Builds) -> Shortcut | None:
    """The backend's first shortcut that fails alike, if any does."""
    case, failure = failed.case, failed.failure
    wanted = (failure.kind, failure.error, failure.value)
    for shortcut in builds.tested.driver.shortcuts() if failure.kind != "timeout" else ():
        verdict = builds.check_like(failed, shortcut=shortcut)(case, repeats_for(case, failure))
        if any((other.kind, other.error, other.value) == wanted for other in verdict.shortfalls):
            return shortcut
    return None


def _fails(builds: Builds, failed: FailedCase, shrunk: Shrunk) -> bool:
    verdict = builds.check_like(failed)(shrunk.case, repeats_for(shrunk.case, shrunk.failure))
    return same_failure(verdict, shrunk.failure) is not None
