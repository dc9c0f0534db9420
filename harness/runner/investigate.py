"""From one failure to a hit on a known defect, or to a new finding that is shrunk and confirmed."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fusecheck.backends.base import Script
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Finding, Signature
from fusecheck.ir.verdict import Failure, Verdict
from fusecheck.report.folder import Record, finding_path
from fusecheck.report.repro import repro_source
from fusecheck.runner.checker import Checker
from fusecheck.runner.ledger import Ledger
from fusecheck.triage import locate, recognise
from fusecheck.triage.edits import canonically_named
from fusecheck.triage.features import family_feature
from fusecheck.triage.known import KnownIssue
from fusecheck.triage.reductions import fewer
from fusecheck.triage.shrink import (
    MAX_SECONDS,
    RACE_REPEATS,
    Shrunk,
    repeats_for,
    same_failure,
    shrink,
    signature_of,
)
from fusecheck.triage.titles import title

# Each costs up to two compiles, far less than a shrink.
_SUSPECTS_TRIED = 3
# How long a shrink may run on after the campaign's time is up.
_GRACE_SECONDS = 45.0
# While shrinking a hang, a case that takes this long counts as hanging. The result is confirmed.
_HANG_SECONDS = 20.0
_HISTORY_TRIES = 16


class Investigator:
    def __init__(self, checker: Checker, ledger: Ledger, shrinks: bool) -> None:
        self._checker, self._ledger, self._shrinks = checker, ledger, shrinks
        self._backend = checker.target.backend
        self._environment = ledger.environment(self._backend)
        # The ids of the findings that this worker has met.
        self.met: set[str] = set()

    def investigate(self, case: Case, failure: Failure, index: int | None = None) -> None:
        history = self._checker.earlier
        start = self._checker.compiles
        signatures = self._ledger.signatures(self._backend)
        for suspect in recognise.suspects(case, failure, signatures)[:_SUSPECTS_TRIED]:
            before = self._checker.compiles
            stands = self._stands(suspect, case, failure)
            # Trying a known issue's own case happens once in a run, not once for each repeat.
            start += self._checker.compiles - before
            explained = stands and recognise.explains(
                suspect, case, failure, self._check_for(failure)
            )
            if explained and self._hit(suspect, start, index):
                return
        if self._shrinks:
            note = "The run ended before this case was shrunk."
            signature = _unshrunk_signature(self._backend, failure, _digest(case))
        else:
            note = "Not shrunk, as asked. Its hits may be of several defects."
            signature = _unshrunk_signature(self._backend, failure, _outline(case, failure))
        record = self.record(signature, case, failure, notes=(note,))
        self.met.add(signature.id)
        if not self._ledger.add(record, index):
            return
        if self._shrinks:
            self._pin_down(signature.id, case, failure, history, start, index)
        else:
            self._confirm(record, case, failure)

    def _pin_down(
        self,
        identity: str,
        case: Case,
        failure: Failure,
        history: tuple[Case, ...],
        start: int,
        index: int | None,
    ) -> None:
        # Whether it needs this process's past is known only once the shrunk case runs afresh.
        shrunk = self._shrink(case, failure, self._check_for(failure))
        if self._is_repeat(identity, shrunk, start, index):
            return
        confirmation = self._fresh(shrunk.case, shrunk.failure)
        if confirmation is None:
            alone = self._fresh(case, failure) is not None
            needy = case if alone else self._with_history(case, failure, history)
            if needy is None:
                self._report_unconfirmed(identity, case, failure)
                return
            shrunk = self._shrink(needy, failure, self._check_for(failure, fresh=True))
            if self._is_repeat(identity, shrunk, start, index):
                return
            confirmation = self._fresh(shrunk.case, shrunk.failure)
        self._report_shrunk(identity, shrunk, confirmation)

    def _is_repeat(self, identity: str, shrunk: Shrunk, start: int, index: int | None) -> bool:
        for signature in self._ledger.signatures(self._backend):
            covered = signature.id != identity and recognise.covers(signature, shrunk)
            if (
                covered
                and self._stands(signature, shrunk.case, shrunk.failure)
                and self._hit(signature, start, index)
            ):
                self._ledger.withdraw(identity)
                return True
        return False

    def _report_shrunk(self, identity: str, shrunk: Shrunk, confirmation: Verdict | None) -> None:
        case, signature = shrunk.case, shrunk.signature(self._backend)
        failure = (confirmation and same_failure(confirmation, shrunk.failure)) or shrunk.failure
        notes = (
            ()
            if shrunk.finished
            else ("Shrinking stopped at its limit, so this may not be minimal.",)
        )
        record = self.record(
            signature, case, failure, shrunk=True, shrink_compiles=shrunk.compiles, notes=notes
        )
        record = record.changed(confirmed=confirmation is not None)
        self.met.add(signature.id)
        if self._ledger.revise(identity, record):
            location = self._location(case, confirmation.facts if confirmation else ())
            fails = self._checker.script_fails(record.repro)
            self._ledger.revise(signature.id, record.changed(location=location, repro_fails=fails))

    def _report_unconfirmed(self, identity: str, case: Case, failure: Failure) -> None:
        signature = _unshrunk_signature(self._backend, failure, "unconfirmed")
        note = "It failed once, but not again in a fresh process, alone or after the same history."
        self.met.add(signature.id)
        self._ledger.revise(
            identity, self.record(signature, case, failure, confirmed=False, notes=(note,))
        )

    def _confirm(self, record: Record, case: Case, failure: Failure) -> None:
        confirmed = self._fresh(case, failure) is not None
        self._ledger.revise(record.finding.id, record.changed(confirmed=confirmed))

    def _shrink(
        self, case: Case, failure: Failure, check: Callable[[Case, int], Verdict]
    ) -> Shrunk:
        seconds = min(
            MAX_SECONDS, max(self._ledger.seconds_left(self._backend), 0) + _GRACE_SECONDS
        )
        return shrink(case, failure, check, seconds)

    def _check_for(self, failure: Failure, fresh: bool = False) -> Callable[[Case, int], Verdict]:
        checker = self._checker
        timeout = min(checker.target.timeout, _HANG_SECONDS) if failure.kind == "timeout" else None
        check = checker.check_fresh if fresh else checker.check
        return lambda case, repeats: check(case, repeats=repeats, timeout=timeout)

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

    def _hit(self, signature: Signature, start: int, index: int | None) -> bool:
        self.met.add(signature.id)
        return self._ledger.hit(signature, self._checker.compiles - start, index)

    def _stands(self, signature: Signature, case: Case, failure: Failure) -> bool:
        """A known issue explains failures only while its own case still fails."""
        issue, wanted = self._ledger.issue(signature)
        if issue is None or not wanted:
            return not wanted
        if issue.case is not None:
            return self.try_issue(issue)
        self._ledger.keep_issue(self._known_record(issue, case, failure))
        return True

    def try_issue(self, issue: KnownIssue) -> bool:
        entry = issue.entry
        assert issue.case is not None
        verdict = self._checker.check(issue.case, repeats=RACE_REPEATS)
        failure = next(
            (f for f in verdict.failures if recognise.same_symptom(entry.signature, f)), None
        )
        if failure:
            self._ledger.keep_issue(self._known_record(issue, issue.case, failure))
        else:
            same_device = entry.device in ("", self._checker.target.device)
            self._ledger.drop_issue(
                entry.signature, fixed=verdict.status == "passed" and same_device
            )
        return failure is not None

    def _known_record(self, issue: KnownIssue, case: Case, failure: Failure) -> Record:
        entry, own = issue.entry, issue.case is not None
        record = self.record(entry.signature, case, failure, shrunk=own, confirmed=own or None)
        notes = (entry.note,) if entry.note else ()
        return record.changed(
            status="known", title=entry.title, upstream=entry.upstream, notes=notes
        )

    def record(
        self,
        signature: Signature,
        case: Case,
        failure: Failure,
        script: Script | None = None,
        **fields: Any,
    ) -> Record:
        target = self._checker.target
        script_of = (lambda _: script) if script else self._checker.driver.script
        repro = repro_source(
            case, failure, script_of, target.device, self._environment, target.timeout
        )
        return Record(self.finding(signature, case, failure, **fields), case, repro)

    def finding(
        self, signature: Signature, case: Case | None, failure: Failure, **fields: Any
    ) -> Finding:
        return Finding(
            signature.id,
            self._backend,
            signature.kind,
            "new",
            1,
            tuple(node.op for node in case.program.nodes) if case else (),
            finding_path(signature.id),
            title(case, failure, signature),
            self._checker.target.device,
            signature,
            failure,
            environment=self._environment,
            **fields,
        )


def _unshrunk_signature(backend: str, failure: Failure, label: str) -> Signature:
    return signature_of(backend, failure, frozenset({f"unshrunk:{label}"}))


def _digest(case: Case) -> str:
    return hashlib.sha256(repr(canonically_named(case)).encode()).hexdigest()[:12]


def _outline(case: Case, failure: Failure) -> str:
    """A rough grouping that costs no compile."""
    last = [family_feature(node) for node in case.program.nodes if node.name == failure.value]
    return " ".join([failure.pattern, *last]).strip()
