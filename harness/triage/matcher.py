"""The one matcher: is a failure a hit on a defect that is on record?

Only evidence about that very issue counts. Either the failure has the issue's signature, or it
holds the issue's trigger, which fails by itself, and taking that out cures it. A repeat costs a
minute of reading, where a hidden defect costs the run its purpose.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from fusecheck.backends.base import Driver
from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature, same_symptom
from fusecheck.ir.verdict import Check, FailedCase
from fusecheck.reduce.passes import failing_part
from fusecheck.reduce.shrink import Shrunk, repeats_for
from fusecheck.rewrite.candidate import valid_case
from fusecheck.store.issues import Issue
from fusecheck.triage.features import present_features
from fusecheck.triage.occurrences import Occurrence, occurrences
from fusecheck.triage.signatures import needs_just
from fusecheck.triage.steering import forms

# Each costs a compile, far less than a shrink.
_TRIGGERS_TRIED = 5
_OCCURRENCES_OF_ONE = 2
_MAX_REMOVALS = 6


@dataclass(frozen=True)
class Match:
    issue: Issue
    # What still fails without the issue's trigger, and so is another defect.
    rest: FailedCase | None = None


@dataclass(frozen=True)
class Matcher:
    driver: Driver
    # Those that may explain the failure, given its evidence.
    issues: Sequence[Issue]
    # Whether an issue's own case still fails.
    stands: Callable[[Issue], bool]

    def by_signature(self, failed: FailedCase, known: Signature | Shrunk) -> Match | None:
        """For a signature that is known at once, as an error's is, or else for a shrunk case."""

        def fits(issue: Issue) -> bool:
            named = issue.signature
            if isinstance(known, Shrunk):
                return needs_just(known, named)
            if named == known or not same_symptom(named, failed.failure) or known.features:
                return named == known
            # An entry may narrow an error by features.
            return present_features(failed.case).issuperset(named.features)

        return next((Match(i) for i in self.issues if fits(i) and self.stands(i)), None)

    def by_trigger(self, failed: FailedCase, check: Check) -> Match | None:
        repeats, tried = repeats_for(failed.case, failed.failure), set[Case]()
        for found in self._likeliest(failed):
            if len(tried) == _TRIGGERS_TRIED:
                break
            alone = found.alone()
            if not alone or alone in tried or not self.stands(found.issue):
                continue
            tried.add(alone)
            shown = check(alone, repeats).shortfalls
            if any(same_symptom(found.issue.signature, failure) for failure in shown):
                return Match(found.issue, self.rest(failed, found.issue, check))
        return None

    def _likeliest(self, failed: FailedCase) -> Iterator[Occurrence]:
        """First those in what the wrong tensor depends on, and of them the largest triggers."""
        failure = failed.failure
        # Any later op may raise for a wrong shape or dtype.
        causes = ("shape", "dtype") if failure.kind in ("error", "crash") else ()
        issues = [
            issue
            for issue in self.issues
            if issue.shrunk and issue.signature.features
            if same_symptom(issue.signature, failure) or issue.signature.kind in causes
        ]
        part = valid_case(partial(failing_part, failed.case, failure))
        for case in dict.fromkeys(filter(None, (part, failed.case))):
            found = [
                occurrence
                for issue in issues
                for form in forms(_calls_for(issue, case, failed), self.driver)
                for occurrence in itertools.islice(occurrences(form, [issue]), _OCCURRENCES_OF_ONE)
            ]
            found.sort(key=lambda o: (o.issue.signature.kind != failure.kind, -_weight(o)))
            yield from found

    def rest(self, failed: FailedCase, issue: Issue, check: Check) -> FailedCase | None:
        """What still fails once the issue's trigger is taken out."""
        case = start = _calls_for(issue, failed.case, failed)
        for _ in range(_MAX_REMOVALS):
            found = (
                each for form in forms(case, self.driver) for each in occurrences(form, [issue])
            )
            if not (first := next(found, None)):
                break
            if not (without := first.taken_out()) or not without.program.nodes:
                # The trigger is all that there is.
                return None
            case = without
        repeats = repeats_for(failed.case, failed.failure)
        others = check(case, repeats).failures if case != start else ()
        return FailedCase(case, others, failed.index) if others else None


def _calls_for(issue: Issue, case: Case, failed: FailedCase) -> Case:
    """The case with the failing call, and with those before it if the issue needs several."""
    last = failed.failure.call
    if issue.case and len(issue.case.calls) > 1:
        return replace(case, calls=case.calls[: last + case.options.threads])
    return replace(case, calls=(case.calls[last],))


def _weight(occurrence: Occurrence) -> int:
    return len(occurrence.positions) + len(occurrence.trigger.features)
