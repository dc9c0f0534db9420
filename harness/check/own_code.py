"""Findings that only a user's own code shows, so that there is no case to shrink."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fusecheck.backends.base import Script
from fusecheck.backends.inductor.blame import blame_stage
from fusecheck.backends.inquiry import Inquiry
from fusecheck.check.steps import Step
from fusecheck.check.submission import Submission
from fusecheck.eager.observe import OUTCOME
from fusecheck.execution.executor import Executor
from fusecheck.execution.jobs import Result
from fusecheck.execution.workers import Send
from fusecheck.ir.case import Case, Program
from fusecheck.ir.signature import AS_WRITTEN, Signature, signature_of
from fusecheck.ir.verdict import FailedCase, Failure, Verdict, same_failure
from fusecheck.readers.pytorch.module import runnable_file
from fusecheck.report.folder import Record
from fusecheck.report.repro_as_written import as_written_repro
from fusecheck.store.messages import Filed, Said
from fusecheck.triage.compare import Run
from fusecheck.triage.pipeline import EXCUSED, Triage

_NO_CASE = Case(Program((), (), ()), ())
_NO_ERROR = "a function returns where eager raises"


class OwnCodeFindings:
    """Records such a failure, with its script, and confirms it in a fresh process."""

    def __init__(self, triage: Triage, send: Send, fixed: dict[str, bool]) -> None:
        self._triage, self._send, self._fixed = triage, send, fixed
        self._tested = triage.builds.tested

    def is_listed(self, submission: Submission, failure: Failure) -> bool:
        """Whether a known issue names this very text. An error's entry names no file."""
        signature, issues = self._signature(failure, submission.text), self._triage.issues.refresh()
        return bool(signature.features) and any(i.signature == signature for i in issues)

    def of_function(
        self, submission: Submission, failure: Failure, reason: str, run: Callable[..., Result]
    ) -> None:
        """`run` checks the file again in an executor, on another `backend` if it is given one."""
        driver, target = self._tested.driver, self._tested.target
        self._send(Step("confirming the failure, and seeking its cause"))
        evidence = self._triage.evidence_of(FailedCase(_NO_CASE, (failure,)), run)
        if failure.kind in EXCUSED and evidence.change != "regression":
            return
        file = runnable_file(submission.text, submission.filename, target.device)
        script, recorder = driver.compile_as_written(self._fixed), self._triage.recorder
        as_compiled = submission.draws and driver.random_settings is not None
        repro = as_written_repro(
            file, failure, script, recorder.environment, target.timeout, as_compiled
        )
        notes = (
            f"Not shrunk, because {reason}.",
            *["Its bounds are estimated."] * bool(failure.wrong),
        )
        signature = self._signature(failure, submission.text)
        finding = recorder.finding(signature, None, failure, evidence, notes=notes)
        if departure := submission.departures.get(failure.call):
            title = departure.partition(". ")[0].replace("An", "an", 1)
            finding = replace(finding, title=f"{target.backend}: {title}")
        elif failure.value == OUTCOME:
            finding = replace(finding, title=f"{target.backend}: {_NO_ERROR}")

        def check(backend: str = "") -> Verdict:
            return run(self._tested, backend).verdict

        if driver.stages:
            inquiry = Inquiry(_NO_CASE, failure, check, Path())
            blame, location = blame_stage(inquiry, driver.stages, target.backend)
            finding = replace(finding, blame=blame, location=location)
        # Wrong elements have been told of already.
        if departure or not failure.wrong:
            self._send(Said(f"{failure.message.partition(chr(10))[0].rstrip('.')}."))
        self._send(Said(notes[0]))
        self._report(Record(finding, None, repro), run)

    def of_definition(self, text: str, failed: FailedCase, script: Script, reason: str) -> None:
        """For an nvFuser script's definition, which `script` runs with the case's calls."""

        def run(executor: Executor) -> Result:
            return executor.execute(failed.case, script=script, fresh=True)

        note = f"Not shrunk, because {reason}. Use repro.py, not case.json."
        signature = self._signature(failed.failure, text)
        failed = replace(failed, evidence=self._triage.evidence_of(failed, run))
        self._report(self._triage.recorder.record(signature, failed, script, notes=(note,)), run)

    def _signature(self, failure: Failure, text: str) -> Signature:
        digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
        return signature_of(self._tested.target.backend, failure, {AS_WRITTEN + digest})

    def _report(self, record: Record, run: Run) -> None:
        record, finding, issues = (
            record.changed(as_written=True),
            record.finding,
            self._triage.issues,
        )
        alike = (issue for issue in issues.refresh() if issue.signature == finding.signature)
        if issue := next(filter(issues.stands, alike), None):
            record = record.changed(title=issue.title, upstream=issue.upstream)
        if self._send(Filed(record, final=False)):
            confirmed = same_failure(run(self._tested).verdict, finding.failure) is not None
            fails = self._tested.run_script(record.repro).outcome == "failed"
            self._send(Filed(record.changed(confirmed=confirmed, repro_fails=fails), finding.id))
