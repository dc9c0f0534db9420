"""From one failure to a hit on a known defect, or to a new finding that is shrunk and confirmed."""

import hashlib
from collections import deque
from dataclasses import dataclass, replace
from functools import partial

from fusecheck.backends import stores
from fusecheck.backends.nvfuser import hazard, locate
from fusecheck.campaign.duplicates import Repeats, Sighting
from fusecheck.campaign.known_trials import KnownTrials
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.shrink_budget import ShrinkBudget
from fusecheck.execution.checker import Checker
from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature, signature_of
from fusecheck.ir.verdict import Check, Failure, Verdict, same_failure
from fusecheck.reduce.passes import fewer
from fusecheck.reduce.shrink import MAX_SECONDS, Shrunk, repeats_for, shrink
from fusecheck.report.folder import Record
from fusecheck.rewrite.candidate import valid_case
from fusecheck.rewrite.edits import canonically_named
from fusecheck.triage.features import family_feature
from fusecheck.triage.recognise import shrunk_signature
from fusecheck.triage.recorder import Recorder

_HISTORY_TRIES = 16
_DEFECTS_IN_ONE_CASE = 3


@dataclass(frozen=True)
class _Pending:
    """A failure that is on disk as found, and waits to be shrunk."""

    identity: str
    seen: Sighting
    history: tuple[Case, ...]
    # Its signature, where that is known before shrinking.
    signature: Signature | None
    # The signatures that it has been tried against.
    tried: frozenset[Signature]


class Investigator:
    def __init__(self, checker: Checker, ledger: Ledger, shrinks: bool) -> None:
        self._checker, self._ledger, self._shrinks = checker, ledger, shrinks
        self._backend = checker.target.backend
        self.recorder = Recorder(checker, ledger.environment(self._backend))
        self.known = KnownTrials(checker, ledger, self.recorder)
        self._repeats = Repeats(checker, ledger, self.known)
        self.met = self._repeats.met
        self._pending: deque[_Pending] = deque()
        self._budget = ShrinkBudget()

    def investigate(
        self, case: Case, failures: tuple[Failure, ...], index: int | None = None
    ) -> None:
        """Count a repeat, or put the failure on disk. `work_off` takes it from there."""
        self._sort(Sighting(case, failures, index))
        self._sort_uncovered()

    def _sort_uncovered(self) -> None:
        uncovered = self._repeats.uncovered
        for _ in range(_DEFECTS_IN_ONE_CASE):
            if uncovered:
                self._sort(uncovered.pop())
        uncovered.clear()

    def _sort(self, found: Sighting) -> None:
        history, repeats = self._checker.earlier, self._repeats
        repeats.spent = 0
        known = frozenset(self._ledger.signatures(self._backend))
        store = stores.store_signature(self._backend, found.failure)
        if (store and repeats.by_identity(found, store)) or repeats.by_projection(found, known):
            return
        seen, signature = self._classified(found)
        if signature and repeats.by_identity(seen, signature):
            return
        if seen is not found and repeats.by_projection(seen, known):
            return
        case, failure = seen.case, seen.failure
        if self._shrinks:
            note, label = "The run ended before this case was shrunk.", _digest(case)
        else:
            note = "Not shrunk, as asked. Its hits may be of several defects."
            label = _outline(case, failure)
        provisional = signature or _unshrunk_signature(self._backend, failure, label)
        record = self.recorder.record(provisional, case, failure, notes=(note,))
        self.met.add(provisional.id)
        if not self._ledger.add(record, seen.index):
            return
        if self._shrinks:
            self._pending.append(_Pending(provisional.id, seen, history, signature, known))
        else:
            self._confirm(record, case, failure)

    def work_off(self, *, finishing: bool) -> bool:
        """Shrink one waiting failure, if time allows. Returns whether it did."""
        left = self._ledger.seconds_left(self._backend)
        if finishing:
            allowed = self._budget.is_within_grace(left)
        else:
            allowed = self._budget.comes_first(len(self._pending), left)
        if not self._pending or not (allowed or finishing):
            return False
        with self._budget.charged():
            pending = self._pending.popleft()
            if not self._is_recognised_now(pending) and allowed:
                self._pin_down(pending)
            self._sort_uncovered()
        return True

    def _classified(self, seen: Sighting) -> tuple[Sighting, Signature | None]:
        """The failure without any old-value hazard, or with the signature that already fits it."""
        case, failure = seen.case, seen.failure
        if failure.kind == "error":
            return seen, signature_of(self._backend, failure)
        if store := stores.store_signature(self._backend, failure):
            return seen, store
        if self._checker.driver.orders_writes or not hazard.could_explain(case, failure):
            return seen, None
        last = replace(case, calls=case.calls[: failure.call + case.options.threads])
        separate = valid_case(partial(hazard.with_separate_targets, last))
        if separate is None:
            return seen, None
        check, repeats = self._repeats.counted(failure), repeats_for(case, failure)
        verdict = check(separate, repeats)
        if verdict.status == "passed":
            # After a crash this is another process, in which the case itself might pass too.
            steady = failure.kind != "crash" or same_failure(check(last, repeats), failure)
            known = self._ledger.signatures(self._backend)
            return seen, hazard.hazard_signature(self._backend, failure, known) if steady else None
        if verdict.failure and verdict.failure.kind in ("value", "mutation"):
            store = stores.store_signature(self._backend, verdict.failure)
            return Sighting(separate, verdict.failures, seen.index), store
        return seen, None

    def _is_recognised_now(self, pending: _Pending) -> bool:
        """Try the signatures that were found while it waited."""
        since = set(self._ledger.signatures(self._backend)) - pending.tried
        self._repeats.spent = 0
        old = None if pending.signature else self._repeats.by_projection(pending.seen, since)
        if old:
            self._ledger.withdraw(pending.identity, old)
        return old is not None

    def _pin_down(self, pending: _Pending) -> None:
        case, failure = pending.seen.case, pending.seen.failure
        check = self._cheapest_check(case, failure)
        if pending.signature and hazard.HAZARD in pending.signature.features:
            check = hazard.while_it_has_one(check)
        elif stores.store_signature(self._backend, failure):
            check = stores.while_it_shows(failure.pattern, check)
        # Whether it needs this process's past is known only once the shrunk case runs afresh.
        shrunk = self._shrink(case, failure, check)
        signature = self._signature_if_new(pending, shrunk)
        if signature is None:
            return
        confirmation = self._fresh(shrunk.case, shrunk.failure)
        if confirmation is None:
            again = self._afresh(case, failure)
            if self._was_our_fault(pending.identity, case, again):
                return
            alone = again if same_failure(again, failure) else None
            if alone and failure.kind == "timeout":
                # Shrinking went by a shorter limit, and would again end at a merely slow case.
                whole = Shrunk(case, failure, frozenset(), shrunk.compiles, False)
                self._report_shrunk(
                    pending.identity, shrunk_signature(self._backend, whole), whole, alone
                )
                return
            needy = case if alone else self._with_history(case, failure, pending.history)
            if needy is None:
                self._report_unconfirmed(pending.identity, case, failure)
                return
            shrunk = self._shrink(needy, failure, self._repeats.counted(failure, fresh=True))
            signature = self._signature_if_new(pending, shrunk)
            if signature is None:
                return
            confirmation = self._fresh(shrunk.case, shrunk.failure)
        self._report_shrunk(pending.identity, signature, shrunk, confirmation)

    def _cheapest_check(self, case: Case, failure: Failure) -> Check:
        """The stage before the backend's last compiles far faster, and often fails alike."""
        for stage in self._checker.driver.stages[-1:] if failure.kind != "timeout" else ():
            check = self._repeats.counted(failure, backend=stage)
            others = check(case, repeats_for(case, failure)).failures
            wanted = (failure.kind, failure.error, failure.value)
            if any((other.kind, other.error, other.value) == wanted for other in others):
                return check
        return self._repeats.counted(failure)

    def _signature_if_new(self, pending: _Pending, shrunk: Shrunk) -> Signature | None:
        """None if the shrunk case is a defect on record, which then takes over the hits."""
        seen, first = pending.seen, pending.signature
        if first and shrunk.failure.kind == first.kind:
            return first
        # Shrinking can lay bare a hazard that something else in the case was masking.
        _, own = self._classified(Sighting(shrunk.case, (shrunk.failure,), seen.index))
        if own:
            old = self._repeats.by_identity(seen, own)
        else:
            old = self._repeats.once_shrunk(seen, shrunk)
        signature = old or own or shrunk_signature(self._backend, shrunk)
        if first:
            self._ledger.note_cause(first, signature)
        if old:
            self._ledger.withdraw(pending.identity, old)
        return None if old else signature

    def _report_shrunk(
        self, identity: str, signature: Signature, shrunk: Shrunk, confirmation: Verdict | None
    ) -> None:
        case = shrunk.case
        failure = (confirmation and same_failure(confirmation, shrunk.failure)) or shrunk.failure
        notes = [hazard.NOTE] * (hazard.HAZARD in signature.features)
        notes += ["Shrinking stopped at its limit, so this may not be minimal."] * (
            not shrunk.finished
        )
        record = self.recorder.record(
            signature,
            case,
            failure,
            confirmed=confirmation is not None,
            shrunk=True,
            shrink_compiles=shrunk.compiles,
            notes=tuple(notes),
        )
        self.met.add(signature.id)
        if self._ledger.revise(identity, record):
            location = self._location(case, failure, confirmation.facts if confirmation else ())
            fails = self._checker.script_fails(record.repro)
            self._ledger.revise(signature.id, record.changed(location=location, repro_fails=fails))

    def _report_unconfirmed(self, identity: str, case: Case, failure: Failure) -> None:
        # An id of its own, so that it neither replaces another case nor absorbs later failures.
        label = (f"unshrunk:unconfirmed {_digest(case)}",)
        signature = Signature(self._backend, failure.kind, failure.error, label)
        note = "This case did not fail again in a fresh process, alone or after the same history."
        self.met.add(signature.id)
        self._ledger.revise(
            identity, self.recorder.record(signature, case, failure, confirmed=False, notes=(note,))
        )

    def _confirm(self, record: Record, case: Case, failure: Failure) -> None:
        again = self._afresh(case, failure)
        if not self._was_our_fault(record.finding.id, case, again):
            confirmed = same_failure(again, failure) is not None
            self._ledger.revise(record.finding.id, record.changed(confirmed=confirmed))

    def _was_our_fault(self, identity: str, case: Case, afresh: Verdict) -> bool:
        """Only in a fresh process can a death in the reference run be told from earlier damage."""
        if afresh.status == "fault":
            self._ledger.withdraw(identity)
            self._ledger.fault(self._backend, case, afresh.reason)
        return afresh.status == "fault"

    def _shrink(self, case: Case, failure: Failure, check: Check) -> Shrunk:
        limit = self._budget.seconds_for_one(self._ledger.seconds_left(self._backend))
        return shrink(case, failure, check, min(MAX_SECONDS, limit))

    def _fresh(self, case: Case, failure: Failure) -> Verdict | None:
        verdict = self._afresh(case, failure)
        return verdict if same_failure(verdict, failure) else None

    def _afresh(self, case: Case, failure: Failure) -> Verdict:
        return self._checker.check_fresh(case, repeats=3 * repeats_for(case, failure) - 2)

    def _with_history(self, case: Case, failure: Failure, history: tuple[Case, ...]) -> Case | None:
        """The case with as little of `history` as makes it fail, if any does."""
        if not history or not self._fresh(replace(case, history=history), failure):
            return None
        tries = iter(range(_HISTORY_TRIES))
        while len(history) > 1:
            for kept, _ in zip(fewer(len(history)), tries, strict=False):
                shorter = tuple(history[i] for i in kept)
                if self._fresh(replace(case, history=shorter), failure):
                    history = shorter
                    break
            else:
                break
        return replace(case, history=history)

    def _location(self, case: Case, failure: Failure, facts: tuple[str, ...]) -> str:
        driver = self._checker.driver
        check = partial(self._checker.check, repeats=repeats_for(case, failure))
        if driver.stages:
            return locate.first_failing_stage(
                driver.stages, driver.name, lambda stage: check(case, backend=stage)
            )
        return "" if driver.takes_pytorch_code else locate.op_by_op(case, facts, check)


def _unshrunk_signature(backend: str, failure: Failure, label: str) -> Signature:
    return signature_of(backend, failure, frozenset({f"unshrunk:{label}"}))


def _digest(case: Case) -> str:
    return hashlib.sha256(repr(canonically_named(case)).encode()).hexdigest()[:12]


def _outline(case: Case, failure: Failure) -> str:
    """A rough grouping that costs no compile."""
    last = [family_feature(node) for node in case.program.nodes if failure.value in node.results]
    return " ".join([failure.pattern, *last]).strip()
