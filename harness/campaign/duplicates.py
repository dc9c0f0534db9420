"""Putting a failure down to a defect that is on record, and counting the hit."""

from collections.abc import Iterable
from dataclasses import dataclass

from fusecheck.campaign.known_trials import KnownTrials
from fusecheck.campaign.ledger import Ledger
from fusecheck.execution.checker import Checker
from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Check, Failure, Verdict
from fusecheck.reduce.shrink import Shrunk
from fusecheck.triage import recognise

# Each costs a compile, far less than a shrink.
_SUSPECTS_TRIED = 3


@dataclass(frozen=True)
class Sighting:
    """A failing case, with all that was wrong in its failing call, the most telling first."""

    case: Case
    failures: tuple[Failure, ...]
    # Its place in the campaign. None for a case that a user gave.
    index: int | None = None

    @property
    def failure(self) -> Failure:
        return self.failures[0]


class Repeats:
    def __init__(self, checker: Checker, ledger: Ledger, known: KnownTrials) -> None:
        self._checker, self._ledger, self._known = checker, ledger, known
        self._backend = checker.target.backend
        # Compiles spent so far on the failure in hand.
        self.spent = 0
        # The ids of the findings that this worker has met.
        self.met: set[str] = set()
        # Failures that a recognised defect was hiding.
        self.uncovered: list[Sighting] = []

    def counted(self, failure: Failure, fresh: bool = False, backend: str = "") -> Check:
        checker = self._checker
        timeout = checker.target.timeout_when_seeking(failure.kind)

        def check(case: Case, repeats: int) -> Verdict:
            self.spent += 1
            run = checker.check_fresh if fresh else checker.check
            return run(case, repeats=repeats, timeout=timeout, backend=backend)

        return check

    def by_identity(self, seen: Sighting, signature: Signature) -> Signature | None:
        """For a failure whose signature is known without shrinking. Returns who got the hit."""
        if self._known.stands(signature, seen.case, seen.failure):
            return signature if self._count(signature, seen) else None
        cause = self._ledger.cause_of(signature)
        if cause and recognise.features_behind(seen.case, seen.failure).issuperset(cause.features):
            return cause if self._is_explained(seen, cause) else None
        return None

    def by_projection(self, seen: Sighting, signatures: Iterable[Signature]) -> Signature | None:
        suspects = recognise.suspects(seen.case, seen.failure, signatures)[:_SUSPECTS_TRIED]
        return next((suspect for suspect in suspects if self._is_explained(seen, suspect)), None)

    def once_shrunk(self, seen: Sighting, shrunk: Shrunk) -> Signature | None:
        """The signature on record that the shrunk case comes under, if any."""
        for signature in recognise.covering(self._ledger.signatures(self._backend), shrunk):
            if self._known.stands(signature, shrunk.case, shrunk.failure):
                return signature if self._count(signature, seen) else None
        return None

    def _is_explained(self, seen: Sighting, signature: Signature) -> bool:
        case, failure = seen.case, seen.failure
        return (
            self._known.stands(signature, case, failure)
            and recognise.explains(signature, case, failure, self.counted(failure))
            and self._count(signature, seen)
        )

    def _count(self, signature: Signature, seen: Sighting) -> bool:
        case, failure = seen.case, seen.failure
        # In a campaign a new program is as likely to show a defect as what is left of this one,
        # so the compile is spent only where a wrong tensor is still unaccounted for.
        rest = None
        if seen.index is None or recognise.leaves_some(signature, case, seen.failures[1:]):
            rest = recognise.left_over(signature, case, failure, self.counted(failure))
        self.met.add(signature.id)
        counted = self._ledger.hit(signature, self.spent, seen.index)
        if counted and rest:
            self.uncovered.append(Sighting(*rest, seen.index))
        return counted
