"""From one failure to a hit on a known defect, or to a new finding that is shrunk and confirmed."""

import hashlib
import math
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from fusecheck.ir.case import Case
from fusecheck.ir.finding import Signature
from fusecheck.ir.verdict import Failure, Verdict
from fusecheck.report.folder import Record
from fusecheck.runner.checker import Checker
from fusecheck.runner.known_trials import KnownTrials
from fusecheck.runner.ledger import Ledger
from fusecheck.runner.recorder import Recorder
from fusecheck.triage import hazard, locate, recognise
from fusecheck.triage.edits import canonically_named
from fusecheck.triage.features import family_feature
from fusecheck.triage.reductions import fewer
from fusecheck.triage.shrink import (
    MAX_SECONDS,
    Check,
    Shrunk,
    built,
    repeats_for,
    same_failure,
    shrink,
    signature_of,
)

# Each costs up to two compiles, far less than a shrink.
_SUSPECTS_TRIED = 3
# Under a time budget, shrinking gets this share of it, so that new programs are still checked.
_SHRINKING_SHARE = 0.35
# Failures that still wait at the end get this long, or this share of the run if that is more.
# One left unshrunk counts as new even if it is known, and an Inductor shrink can take a minute.
_GRACE_SECONDS = 120.0
_GRACE_SHARE = 0.15
# While shrinking a hang, a case that takes this long counts as hanging. The result is confirmed.
_HANG_SECONDS = 20.0
_HISTORY_TRIES = 16
_DEFECTS_IN_ONE_CASE = 3


@dataclass(frozen=True)
class _Pending:
    """A failure that is on disk as found, and waits to be shrunk."""

    identity: str
    case: Case
    failure: Failure
    history: tuple[Case, ...]
    index: int | None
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
        self._pending: deque[_Pending] = deque()
        self._began, self._shrinking_seconds = time.monotonic(), 0.0
        # Compiles spent so far on recognising the failure in hand.
        self._spent = 0
        self._depth = 0
        # The ids of the findings that this worker has met.
        self.met: set[str] = set()

    def investigate(self, case: Case, failure: Failure, index: int | None = None) -> None:
        """Count a repeat, or put the failure on disk. `work_off` takes it from there."""
        history, self._spent = self._checker.earlier, 0
        case, failure, signature = self._classified(case, failure)
        known = frozenset(self._ledger.signatures(self._backend))
        if signature is None:
            if self._is_recognised(case, failure, known, index):
                return
        elif signature in known and self.known.stands(signature, case, failure):
            self._hit(signature, index)
            return
        if self._shrinks:
            note, label = "The run ended before this case was shrunk.", _digest(case)
        else:
            note = "Not shrunk, as asked. Its hits may be of several defects."
            label = _outline(case, failure)
        provisional = signature or _unshrunk_signature(self._backend, failure, label)
        record = self.recorder.record(provisional, case, failure, notes=(note,))
        self.met.add(provisional.id)
        if not self._ledger.add(record, index):
            return
        if self._shrinks:
            self._pending.append(
                _Pending(provisional.id, case, failure, history, index, signature, known)
            )
        else:
            self._confirm(record, case, failure)

    def work_off(self, *, finishing: bool) -> bool:
        """Shrink one waiting failure, if time allows. Returns whether it did."""
        now, left = time.monotonic(), self._ledger.seconds_left(self._backend)
        if finishing:
            allowed = left + self._grace() > 0
        else:
            within_share = self._shrinking_seconds <= _SHRINKING_SHARE * (now - self._began)
            allowed = within_share or left == math.inf
        if not self._pending or not (allowed or finishing):
            return False
        try:
            pending = self._pending.popleft()
            if not self._is_recognised_now(pending) and allowed:
                self._pin_down(pending)
        finally:
            self._shrinking_seconds += time.monotonic() - now
        return True

    def _grace(self) -> float:
        return max(_GRACE_SECONDS, _GRACE_SHARE * (time.monotonic() - self._began))

    def _classified(self, case: Case, failure: Failure) -> tuple[Case, Failure, Signature | None]:
        """The failure without any old-value hazard, or with the signature that already fits it."""
        if failure.kind == "error":
            return case, failure, signature_of(self._backend, failure)
        if self._checker.driver.orders_writes or failure.kind not in ("value", "mutation"):
            return case, failure, None
        last = replace(case, calls=case.calls[: failure.call + case.options.threads])
        separate = built(partial(hazard.with_separate_targets, last))
        if separate is None:
            return case, failure, None
        verdict = self._counted(failure)(separate, repeats_for(case, failure))
        if verdict.status == "passed":
            return case, failure, hazard.hazard_signature(self._backend, failure)
        if verdict.failure and verdict.failure.kind in ("value", "mutation"):
            return separate, verdict.failure, None
        return case, failure, None

    def _is_recognised(
        self, case: Case, failure: Failure, signatures: Iterable[Signature], index: int | None
    ) -> bool:
        for suspect in recognise.suspects(case, failure, signatures)[:_SUSPECTS_TRIED]:
            if (
                self.known.stands(suspect, case, failure)
                and recognise.explains(suspect, case, failure, self._counted(failure))
                and self._count_repeat(suspect, case, failure, index)
            ):
                return True
        return False

    def _count_repeat(
        self, signature: Signature, case: Case, failure: Failure, index: int | None
    ) -> bool:
        """Count the hit, and investigate whatever the old defect was hiding."""
        rest = recognise.left_over(signature, case, failure, self._counted(failure))
        counted = self._hit(signature, index)
        if counted and rest and self._depth < _DEFECTS_IN_ONE_CASE:
            self._depth += 1
            try:
                self.investigate(*rest, index)
            finally:
                self._depth -= 1
        return counted

    def _is_recognised_now(self, pending: _Pending) -> bool:
        """Try the signatures that were found while it waited."""
        since, self._spent = set(self._ledger.signatures(self._backend)) - pending.tried, 0
        case, failure = pending.case, pending.failure
        found = not pending.signature and self._is_recognised(case, failure, since, pending.index)
        if found:
            self._ledger.withdraw(pending.identity)
        return found

    def _pin_down(self, pending: _Pending) -> None:
        case, failure = pending.case, pending.failure
        check = self._counted(failure)
        if pending.signature and hazard.HAZARD in pending.signature.features:
            check = hazard.while_it_has_one(check)
        # Whether it needs this process's past is known only once the shrunk case runs afresh.
        shrunk = self._shrink(case, failure, check)
        if self._is_repeat(pending, shrunk):
            return
        confirmation = self._fresh(shrunk.case, shrunk.failure)
        if confirmation is None:
            alone = self._fresh(case, failure) is not None
            needy = case if alone else self._with_history(case, failure, pending.history)
            if needy is None:
                self._report_unconfirmed(pending.identity, case, failure)
                return
            shrunk = self._shrink(needy, failure, self._counted(failure, fresh=True))
            if self._is_repeat(pending, shrunk):
                return
            confirmation = self._fresh(shrunk.case, shrunk.failure)
        self._report_shrunk(pending, shrunk, confirmation)

    def _is_repeat(self, pending: _Pending, shrunk: Shrunk) -> bool:
        for signature in [] if pending.signature else self._ledger.signatures(self._backend):
            if (
                recognise.covers(signature, shrunk)
                and self.known.stands(signature, shrunk.case, shrunk.failure)
                and self._count_repeat(signature, pending.case, pending.failure, pending.index)
            ):
                self._ledger.withdraw(pending.identity)
                return True
        return False

    def _report_shrunk(
        self, pending: _Pending, shrunk: Shrunk, confirmation: Verdict | None
    ) -> None:
        case, signature = shrunk.case, pending.signature or shrunk.signature(self._backend)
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
        if self._ledger.revise(pending.identity, record):
            location = self._location(case, confirmation.facts if confirmation else ())
            fails = self._checker.script_fails(record.repro)
            self._ledger.revise(signature.id, record.changed(location=location, repro_fails=fails))

    def _report_unconfirmed(self, identity: str, case: Case, failure: Failure) -> None:
        # An id of its own, so that it neither replaces another case nor absorbs later failures.
        label = (f"unshrunk:unconfirmed {_digest(case)}",)
        signature = Signature(self._backend, failure.kind, failure.error, label)
        note = "It failed once, but not again in a fresh process, alone or after the same history."
        self.met.add(signature.id)
        self._ledger.revise(
            identity, self.recorder.record(signature, case, failure, confirmed=False, notes=(note,))
        )

    def _confirm(self, record: Record, case: Case, failure: Failure) -> None:
        confirmed = self._fresh(case, failure) is not None
        self._ledger.revise(record.finding.id, record.changed(confirmed=confirmed))

    def _shrink(self, case: Case, failure: Failure, check: Check) -> Shrunk:
        left = self._ledger.seconds_left(self._backend) + self._grace()
        return shrink(case, failure, check, min(MAX_SECONDS, max(left, 0) + _GRACE_SECONDS / 2))

    def _counted(self, failure: Failure, fresh: bool = False) -> Check:
        checker = self._checker
        timeout = min(checker.target.timeout, _HANG_SECONDS) if failure.kind == "timeout" else None

        def check(case: Case, repeats: int) -> Verdict:
            self._spent += 1
            run = checker.check_fresh if fresh else checker.check
            return run(case, repeats=repeats, timeout=timeout)

        return check

    def _fresh(self, case: Case, failure: Failure) -> Verdict | None:
        verdict = self._checker.check_fresh(case, repeats=3 * repeats_for(case, failure) - 2)
        return verdict if same_failure(verdict, failure) else None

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

    def _location(self, case: Case, facts: tuple[str, ...]) -> str:
        checker, driver = self._checker, self._checker.driver
        if driver.stages:
            return locate.first_failing_stage(
                driver.stages, driver.name, lambda stage: checker.check(case, backend=stage)
            )
        return "" if driver.takes_pytorch_code else locate.op_by_op(case, facts, checker.check)

    def _hit(self, signature: Signature, index: int | None) -> bool:
        self.met.add(signature.id)
        return self._ledger.hit(signature, self._spent, index)


def _unshrunk_signature(backend: str, failure: Failure, label: str) -> Signature:
    return signature_of(backend, failure, frozenset({f"unshrunk:{label}"}))


def _digest(case: Case) -> str:
    return hashlib.sha256(repr(canonically_named(case)).encode()).hexdigest()[:12]


def _outline(case: Case, failure: Failure) -> str:
    """A rough grouping that costs no compile."""
    last = [family_feature(node) for node in case.program.nodes if node.name == failure.value]
    return " ".join([failure.pattern, *last]).strip()
