"""Findings that only a user's own code shows, so that there is no case to shrink."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fusecheck.backends.base import Script
from fusecheck.backends.inductor.blame import blame_stage
from fusecheck.backends.inquiry import Inquiry
from fusecheck.campaign.investigate import Investigator
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.submission import Submission
from fusecheck.execution.executor import Executor
from fusecheck.ir.case import Case, Program
from fusecheck.ir.signature import AS_WRITTEN, Signature, signature_of
from fusecheck.ir.verdict import Evidence, FailedCase, Failure, Verdict, same_failure
from fusecheck.readers.pytorch.module import runnable_file
from fusecheck.report.folder import Record
from fusecheck.report.repro_as_written import as_written_repro


class OwnCodeFindings:
    """Records such a failure, with its script, and confirms it in a fresh process."""

    def __init__(self, executor: Executor, ledger: Ledger, investigator: Investigator) -> None:
        self._executor, self._ledger, self._investigator = executor, ledger, investigator

    def is_listed(self, submission: Submission, failure: Failure) -> bool:
        """Whether a known issue names this very text. An error's entry names no file."""
        signature = self._signature(failure, submission.text)
        return bool(signature.features and self._ledger.issue(signature)[0])

    def of_function(
        self, submission: Submission, failure: Failure, reason: str, run: Callable[..., Verdict]
    ) -> None:
        """`run` checks the file again, on another `backend` if it is given one."""
        driver, target = self._executor.driver, self._executor.target
        file = runnable_file(submission.text, submission.filename, target.device)
        script = driver.compile_as_written(dict(self._ledger.settings.options))
        environment = self._ledger.environment(target.backend)
        repro = as_written_repro(file, failure, script, environment, target.timeout)
        notes = (
            f"Not shrunk, because {reason}.",
            *["Its bounds are estimated."] * bool(failure.wrong),
        )
        finding = self._investigator.recorder.finding(
            self._signature(failure, submission.text), None, failure, Evidence(), notes=notes
        )
        if driver.stages:
            inquiry = Inquiry(Case(Program((), (), ()), ()), failure, run, Path())
            blame, location = blame_stage(inquiry, driver.stages, target.backend)
            finding = replace(finding, blame=blame, location=location)
        self._ledger.remark(f"{failure.message.partition(chr(10))[0]}. {notes[0]}")
        self._report(Record(finding, None, repro), run)

    def of_definition(self, text: str, failed: FailedCase, script: Script, reason: str) -> None:
        """For an nvFuser script's definition, which `script` runs with the case's calls."""
        note = f"Not shrunk, because {reason}. Use repro.py, not case.json."
        signature = self._signature(failed.failure, text)
        record = self._investigator.recorder.record(signature, failed, script, notes=(note,))
        self._report(record, lambda: self._executor.check(failed.case, script=script))

    def _signature(self, failure: Failure, text: str) -> Signature:
        digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
        return signature_of(self._executor.target.backend, failure, {AS_WRITTEN + digest})

    def _report(self, record: Record, again: Callable[[], Verdict]) -> None:
        evidence = self._investigator.regressions.of_script(record.repro, record.finding.failure)
        record = record.changed(as_written=True, change=evidence.change, since=evidence.since)
        finding = record.finding
        issue = self._ledger.issue(finding.signature)[0]
        if issue and (not issue.case or self._investigator.known.try_issue(issue, issue.case)):
            entry = issue.entry
            record = record.changed(status="known", title=entry.title, upstream=entry.upstream)
        self._ledger.add(record, None)
        self._executor.restart()
        confirmed = same_failure(again(), finding.failure) is not None
        fails = self._executor.script_fails(record.repro)
        self._ledger.revise(finding.id, record.changed(confirmed=confirmed, repro_fails=fails))
