"""Checking a user's file: as a program that can be shrunk, and also exactly as written."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fusecheck.backends import driver_named
from fusecheck.backends.base import Language, Script
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.settings import Settings
from fusecheck.campaign.shard import Shard
from fusecheck.eager.trace import largest_value, trace
from fusecheck.errors import InvalidCase, Unsupported, UsageError
from fusecheck.execution import child
from fusecheck.execution.build import Build
from fusecheck.execution.checker import Checker, Target
from fusecheck.execution.judge import classified
from fusecheck.execution.sandbox import ChildLost
from fusecheck.ir.case import Case, Options
from fusecheck.ir.signature import AS_WRITTEN, Signature, signature_of
from fusecheck.ir.verdict import Evidence, FailedCase, Failure, Verdict, same_failure
from fusecheck.ops.casefile import MAX_ELEMENTS
from fusecheck.readers.nvfuser.script import is_nvfuser_script, read_nvfuser_script
from fusecheck.readers.pytorch.as_written import check_as_written
from fusecheck.readers.pytorch.case import Untraceable, load_pytorch_case, traced_case
from fusecheck.readers.pytorch.module import SEED
from fusecheck.readers.pytorch.text import text_for_device
from fusecheck.report.folder import Record
from fusecheck.report.repro import as_written_repro

_ONLY_AS_WRITTEN = "it fails only as written, and not once translated into fusecheck's own ops"
_ONLY_RESPELLED = (
    "note: the definition as written gives eager's result. What fails is the same program as "
    "fusecheck spells it for nvFuser, which repro.py holds."
)


@dataclass(frozen=True)
class Submission:
    filename: str
    case: Case | None = None
    # The text of a PyTorch case, or an nvFuser script's own definition.
    function: str = ""
    definition: str = ""
    # Why there is no case.
    untraceable: str = ""
    notes: tuple[str, ...] = ()

    @property
    def language(self) -> Language | None:
        return "pytorch" if self.function else "nvfuser" if self.definition else None


def require_runnable(case: Case, filename: str) -> None:
    """Works out every value's shape without allocating it."""
    for one in (*case.history, case):
        for call in {call.args: call for call in one.calls}.values():
            try:
                largest = largest_value(trace(one.program, call, shapes_only=True))
            except InvalidCase as problem:
                raise UsageError(f"{filename}: eager refuses this case: {problem}") from None
            if largest > MAX_ELEMENTS:
                raise UsageError(
                    f"{filename}: a value has {largest} elements, over the limit of "
                    f"{MAX_ELEMENTS}. Make the sizes smaller."
                )


def read_submission(checker: Checker, text: str, filename: str) -> Submission:
    """Read the file in the child, since it is code."""
    try:
        submission: Submission = checker.ask(_read, text, filename)
    except ChildLost as lost:
        what = "did not finish in time" if lost.timed_out else "killed the process"
        raise UsageError(
            f"{filename} {what} in eager PyTorch. Mend it, or raise --timeout."
        ) from None
    return submission


def _read(text: str, filename: str) -> Submission:
    if is_nvfuser_script(text):
        script = read_nvfuser_script(text, filename)
        return Submission(filename, script.case, definition=script.definition, notes=script.notes)
    try:
        return Submission(filename, traced_case(load_pytorch_case(text, filename)), text)
    except Untraceable as reason:
        return Submission(filename, None, text, untraceable=str(reason))


def _judge_function(submission: Submission, target: Target) -> Verdict:
    driver, compiled = driver_named(target.backend), []
    user = load_pytorch_case(submission.function, submission.filename)

    def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
        child.entering(0)
        script = driver.compile_script(Options())
        script = Script(script.imports, script.body, (), namespace={"f": function})
        compiled.append(driver.load(script, target.device))
        result: Callable[..., Any] = compiled[0].namespace["compiled"]
        return result

    def check() -> Verdict:
        verdict = check_as_written(user, compile_function, target.device, driver.promises_aliasing)
        if verdict.status == "passed" and (reason := compiled[0].untested()):
            raise Unsupported(reason)
        return verdict

    return classified(check, driver)


class Examiner:
    """Checks one file on one backend, with a campaign's triage."""

    def __init__(
        self,
        settings: Settings,
        checker: Checker,
        ledger: Ledger,
        baseline: Build | None,
        say: Callable[[str], None],
    ) -> None:
        self._checker, self._ledger, self._say = checker, ledger, say
        self._shard = Shard(settings, checker, ledger, baseline)

    def examine(self, submission: Submission) -> None:
        checker, case = self._checker, submission.case
        as_written = submission.language == checker.driver.language
        for note in submission.notes:
            self._say(f"note: {note}")
        verdict = checker.check(case, repeats=3) if case else None
        if case and verdict and verdict.failure:
            if submission.definition and as_written:
                script = self._checker.driver.script_as_written(case, submission.definition)
                if checker.check(case, script=script).status == "passed":
                    self._say(_ONLY_RESPELLED)
            self._shard.programs.tally(case, verdict)
            self._shard.investigator.investigate(FailedCase(case, verdict.failures))
            while self._shard.investigator.shrink_next(finishing=True):
                pass
            return
        if submission.function and as_written:
            verdict = self._check_function(submission)
        elif case and submission.definition and as_written:
            verdict = self._check_definition(case, submission.definition)
        elif verdict is None:
            raise UsageError(
                f"{submission.filename} cannot be lowered to {checker.driver.name}: "
                f"{submission.untraceable}. Check it on a backend that takes PyTorch code."
            )
        self._shard.programs.tally(case, verdict)
        if verdict.status not in ("passed", "failed"):
            self._say(f"not checked ({verdict.status}): {verdict.reason}")
        elif submission.untraceable:
            self._say(f"Checked as written, and not shrunk, because {submission.untraceable}.")
        if verdict.status == "passed" and verdict.reason:
            self._say(f"note: {verdict.reason}")

    def _check_function(self, submission: Submission) -> Verdict:
        checker, target = self._checker, self._checker.target
        verdict = checker.verdict_of(_judge_function, submission, target)
        if failure := verdict.failure:
            script = checker.driver.compile_script(Options())
            text = text_for_device(submission.function, target.device)
            repro = as_written_repro(
                text,
                SEED,
                failure,
                script,
                target.device,
                self._ledger.environment(target.backend),
                target.timeout,
            )
            note = f"Not shrunk, because {submission.untraceable or _ONLY_AS_WRITTEN}."
            signature = self._signature(failure, submission.function)
            finding = self._shard.investigator.recorder.finding(
                signature, None, failure, Evidence(), notes=(note,)
            )
            self._report(
                Record(finding, None, repro),
                lambda: checker.verdict_of(_judge_function, submission, target),
            )
        return verdict

    def _check_definition(self, case: Case, definition: str) -> Verdict:
        script = self._checker.driver.script_as_written(case, definition)
        verdict = self._checker.check(case, script=script)
        if failure := verdict.failure:
            note = f"Not shrunk, because {_ONLY_AS_WRITTEN}. Use repro.py, not case.json."
            signature = self._signature(failure, definition)
            record = self._shard.investigator.recorder.record(
                signature, FailedCase(case, (failure,)), script, notes=(note,)
            )
            self._report(record, lambda: self._checker.check(case, script=script))
        return verdict

    def _signature(self, failure: Failure, text: str) -> Signature:
        digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
        return signature_of(self._checker.target.backend, failure, {AS_WRITTEN + digest})

    def _report(self, record: Record, again: Callable[[], Verdict]) -> None:
        evidence = self._shard.investigator.regressions.of_script(
            record.repro, record.finding.failure
        )
        record = record.changed(as_written=True, change=evidence.change, since=evidence.since)
        finding = record.finding
        issue = self._ledger.issue(finding.signature)[0]
        if issue and (
            not issue.case or self._shard.investigator.known.try_issue(issue, issue.case)
        ):
            entry = issue.entry
            record = record.changed(status="known", title=entry.title, upstream=entry.upstream)
        self._ledger.add(record, None)
        self._checker.restart()
        confirmed = same_failure(again(), finding.failure) is not None
        fails = self._checker.script_fails(record.repro)
        self._ledger.revise(finding.id, record.changed(confirmed=confirmed, repro_fails=fails))
