"""Recognising a failure as a duplicate of a defect on record, and counting the hit."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from fusecheck.backends.base import Shortcut
from fusecheck.campaign.known_trials import KnownTrials
from fusecheck.campaign.ledger import Ledger
from fusecheck.execution.checker import Checker
from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature, wrapper_of
from fusecheck.ir.verdict import Check, FailedCase, Failure, Verdict
from fusecheck.reduce.shrink import Shrunk, repeats_for
from fusecheck.triage import recognise

# Each costs a compile, far less than a shrink.
_SUSPECTS_TRIED = 3


class Duplicates:
    """Tries a failure against the signatures on record, by identity or by cutting it down."""

    def __init__(self, checker: Checker, ledger: Ledger, known: KnownTrials) -> None:
        self._checker, self._ledger, self._known = checker, ledger, known
        self._backend = checker.target.backend
        # Compiles spent so far on the failure in hand.
        self.spent = 0
        # Failures that a recognised defect was hiding.
        self.uncovered: list[FailedCase] = []

    def counting_check(
        self,
        failure: Failure,
        fresh: bool = False,
        shortcut: Shortcut | None = None,
    ) -> Check:
        """A check for cases like `failure`'s, whose compiles add to `spent`."""
        checker = self._checker
        timeout = checker.target.timeout_when_seeking(failure.kind)

        def check(case: Case, repeats: int) -> Verdict:
            self.spent += 1
            run = checker.check_fresh if fresh else checker.check
            return run(case, repeats=repeats, timeout=timeout, script=shortcut and shortcut(case))

        return check

    def by_identity(self, failed: FailedCase, signature: Signature) -> Signature | None:
        """Count a failure whose signature is known without shrinking. Returns who got the hit."""
        for each in dict.fromkeys(
            [signature, replace(signature, error=wrapper_of(signature.error))]
        ):
            if self._may_explain(each, failed) and self._known.stands(each, failed):
                return each if self._count(each, failed) else None
        origin = self._ledger.origin_of(signature)
        if (
            origin
            and self._may_explain(origin, failed)
            and recognise.features_behind(failed.case, failed.failure).issuperset(origin.features)
        ):
            return origin if self._is_explained(failed, origin) else None
        return None

    def by_projection(
        self, failed: FailedCase, signatures: Iterable[Signature]
    ) -> Signature | None:
        """Count a failure that stays when its case is cut down to one of `signatures`."""
        suspects = recognise.suspects(failed.case, failed.failure, signatures)[:_SUSPECTS_TRIED]
        return next((suspect for suspect in suspects if self._is_explained(failed, suspect)), None)

    def part_way(self, failed: FailedCase, case: Case, failure: Failure) -> Signature | None:
        """Count a failure whose case has shrunk to `case`, if those ops are a known defect's."""
        signatures = self._ledger.signatures(self._backend, failed.evidence)
        check, repeats = self.counting_check(failure), repeats_for(case, failure)
        lookalikes = recognise.lookalikes(case, failure, signatures)
        for signature, proof in itertools.islice(lookalikes, _SUSPECTS_TRIED):
            if (
                self._known.stands(signature, failed)
                and recognise.shows(signature, proof, check(proof, repeats).failures)
                and self._count(signature, failed)
            ):
                return signature
        return None

    def once_shrunk(self, failed: FailedCase, shrunk: Shrunk) -> Signature | None:
        """The signature on record that the shrunk case comes under, if any."""
        for signature in recognise.covering(
            self._ledger.signatures(self._backend, failed.evidence), shrunk
        ):
            if self._known.stands(signature, FailedCase(shrunk.case, (shrunk.failure,))):
                return signature if self._count(signature, failed) else None
        return None

    def _may_explain(self, signature: Signature, failed: FailedCase) -> bool:
        """Only a regression explains a regression."""
        return not failed.is_regression or signature in self._ledger.signatures(
            self._backend, failed.evidence
        )

    def _is_explained(self, failed: FailedCase, signature: Signature) -> bool:
        case, failure = failed.case, failed.failure
        return (
            self._known.stands(signature, failed)
            and recognise.explains(signature, case, failure, self.counting_check(failure))
            and self._count(signature, failed)
        )

    def _count(self, signature: Signature, failed: FailedCase) -> bool:
        case, failure = failed.case, failed.failure
        # In a campaign a new program is as likely to show a defect as what is left of this one,
        # so the compile is spent only where a wrong tensor is still unaccounted for.
        rest = None
        if failed.index is None or recognise.leaves_some(signature, case, failed.failures[1:]):
            rest = recognise.left_over(signature, case, failure, self.counting_check(failure))
        self._known.met.add(signature.id)
        counted = self._ledger.hit(signature, self.spent, failed.index)
        if counted and rest:
            self.uncovered.append(FailedCase(*rest, failed.index))
        return counted
