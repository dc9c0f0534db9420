"""Checking a user's file: as programs that can be shrunk, and also exactly as written."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from fusecheck.backends.base import Driver
from fusecheck.backends.fixed_options import with_options
from fusecheck.check.as_written import judge_as_written
from fusecheck.check.origin import Miscompiled
from fusecheck.check.own_code import OwnCodeFindings
from fusecheck.check.steps import Step
from fusecheck.check.submission import Submission, traces_of_call
from fusecheck.eager.observe import OUTCOME
from fusecheck.errors import Unsupported, UsageError
from fusecheck.execution.child import ChildLost
from fusecheck.execution.executor import Executor
from fusecheck.execution.jobs import Result
from fusecheck.execution.workers import Send
from fusecheck.ir.case import Case
from fusecheck.ir.signature import WRONG_DATA
from fusecheck.ir.verdict import FailedCase, Failure, Verdict
from fusecheck.ops import OPS
from fusecheck.readers.pytorch.case import Traced, cases_in_pieces
from fusecheck.reduce.passes import failing_part
from fusecheck.report.scope import ENOUGH_DECIDED, Scope, estimate_notes
from fusecheck.report.text import counted
from fusecheck.rewrite.candidate import valid_case, without_ops
from fusecheck.rewrite.differentiate import differentiated
from fusecheck.rewrite.input_edits import without_gradients
from fusecheck.store.messages import Judged, Said
from fusecheck.triage.labels import coverage_labels
from fusecheck.triage.pipeline import Triage

# A longer trace is compiled in its pieces, and whole only to shrink what those do not show.
_LONG_PROGRAM = 40
_ONLY_AS_WRITTEN = "only your own code fails, and its translation into ops passes"
_LISTED_AS_WRITTEN = "a known issue names this very file"
_OUT_OF_CONTRACT = "the package was not built for this input"
_ONLY_TRACED = (
    "Your own code passes, within estimated bounds. What fails is its translation into "
    "ops, so the compiler is at fault, though perhaps not on your code."
)
_ONLY_RESPELLED = (
    "note: your own definition gives eager's result. What fails is the same program as "
    "fusecheck spells it for nvFuser, which repro.py holds."
)


class Examiner:
    """Checks one file on one backend, with a campaign's triage."""

    def __init__(self, triage: Triage, send: Send, fixed: dict[str, bool]) -> None:
        """`fixed` holds the backend's settings that --option gives."""
        self._triage, self._send = triage, send
        self._executor, self._fixed = triage.builds.tested, dict(fixed)
        self._own_code = OwnCodeFindings(triage, send, self._fixed)
        self._verdicts: dict[Case, Verdict] = {}

    def examine(self, submission: Submission) -> None:
        for note in submission.notes:
            self._send(Said(f"note: {note}"))
        cases, pieces = submission.traced.cases, submission.traced.pieces
        cases, pieces = (self._configured(submission, each) for each in (cases, pieces))
        traced = replace(submission.traced, cases=cases, pieces=pieces)
        submission = replace(submission, traced=traced)
        if submission.language == self._executor.driver.language == "pytorch":
            self._examine_function(submission)
        elif submission.traced.cases:
            self._examine_cases(submission)
        else:
            raise UsageError(
                f"{submission.filename} cannot be lowered to {self._executor.driver.name}: "
                f"{submission.untraceable}. Check it on a backend that takes PyTorch code."
            )

    def _configured(self, submission: Submission, cases: Iterable[Case]) -> tuple[Case, ...]:
        settings = dict(submission.settings) | self._fixed
        backend = self._executor.target.backend
        return tuple(with_options(case, backend, settings, submission.switches) for case in cases)

    def _as_written(self, submission: Submission, executor: Executor, backend: str = "") -> Result:
        """In a process of its own, since a file may configure the compiler."""
        target, file = executor.target, (submission.text, submission.filename)
        executor.restart_elsewhere()
        where = (backend or target.backend, target.device)
        result = executor.result_of(judge_as_written, *file, *where, self._fixed)
        executor.restart()
        return result

    def _examine_function(self, submission: Submission) -> None:
        self._send(Step("compiling your own code, and comparing it with eager"))
        traced, verdict = submission.traced, self._as_written(submission, self._executor).verdict
        settings = self._executor.driver.random_settings
        if submission.draws and settings and verdict.status == "passed":
            self._send(Step("compiling it again, to draw eager's random numbers"))
            self._fixed.update(settings)
            verdict = self._as_written(submission, self._executor).verdict
        short = [c for c in traced.cases if len(c.program.nodes) < _LONG_PROGRAM]
        is_all_cut = len(traced.pieces) == len(traced.decided)
        cases = [*(short if is_all_cut else traced.cases), *traced.pieces]
        # Pieces and a flat backward pass are of our making, and serve only to bound values.
        literal = [c for c in cases if c in traced.cases and not submission.has_gradients]
        if failure := verdict.failure:
            self._send(Miscompiled(verdict.failures))
            # The file may have had no trace when it was accepted.
            why = _LISTED_AS_WRITTEN * self._own_code.is_listed(submission, failure)
            if departure := submission.departures.get(failure.call):
                why = _OUT_OF_CONTRACT
                failure = replace(failure, message=f"{departure}\n{failure.message}")
            elif failure.value == OUTCOME:
                why = "a case holds only what eager runs"
            others = self._other_traces(submission, failure.call)
            traces = itertools.chain(cases, traced.cases, others)
            if not why and self._finds_failure(traces, failure):
                return
            why = why or self._why_not_shrunk(submission)
            again = partial(self._as_written, submission)
            self._own_code.of_function(submission, failure, why, again)
        elif verdict.status != "passed":
            if self._finds_failure(cases):
                return
            if verdict.shortfalls:
                again = partial(self._as_written, submission)
                self._own_code.of_function(
                    submission, verdict.shortfalls[0], "it has no result", again
                )
        elif self._finds_failure(literal) or self._finds_failure(cases, Failure("value", "")):
            self._send(Said(_ONLY_TRACED))
            return
        elif submission.untraceable:
            self._send(Said(f"Checked without a trace, because {submission.untraceable}."))
        if not verdict.failure:
            for departure in [each for each in submission.departures.values() if each][:1]:
                self._send(Said(f"{departure} That no call went wrong for it is luck."))
        self._conclude(verdict, traced, (*verdict.missed, *submission.unbuilt))

    def _examine_cases(self, submission: Submission) -> None:
        """For a case, an nvFuser script, or a backend that takes no PyTorch code."""
        executor, traced, missed = (
            self._executor,
            submission.traced,
            [*submission.missed, *submission.unbuilt],
        )
        cases = list(traced.cases)
        has_gradients = submission.has_gradients or cases[0].program.has_gradients
        if submission.text and traced.leaves_calls:
            missed.append(f"the calls after the first {len(traced.decided)}")
        # A file's trace comes with its pieces, unless a derived program takes its place.
        needs_cutting = not (submission.text or has_gradients)
        if has_gradients and not executor.driver.vocabulary().autograd:
            try:
                cases = _with_backward(cases)
                traced, needs_cutting = Traced(tuple(cases)), True
            except Unsupported as lacking_rule:
                name = executor.driver.name
                missed.append(f"gradients, as {name} has no autograd and we lack {lacking_rule}")
                cases = list(map(without_gradients, cases))
        if submission.text and (lacking := _lacking_ops(executor.driver, cases)):
            missed.append(
                f"the ops that {executor.driver.name} lacks ({', '.join(sorted(lacking))})"
            )
            cases = [without_ops(case, lacking) for case in cases]
            traced = replace(traced, pieces=tuple(without_ops(c, lacking) for c in traced.pieces))
        script = None
        if submission.definition and submission.language == executor.driver.language:
            script = executor.driver.script_as_written(cases[0], submission.definition)
            fails = self._verdict(cases[0]).failure
            if fails and executor.check(cases[0], script=script).status == "passed":
                self._send(Said(_ONLY_RESPELLED))
        if self._finds_failure(cases):
            return
        verdict = _total(map(self._verdict, cases))
        if declined := next((case for case in cases if self._verdict(case).shortfalls), None):
            self._triage.settle(FailedCase(declined, self._verdict(declined).shortfalls))
        if script:
            verdict = executor.check(cases[0], script=script)
        if script and (failure := verdict.failure):
            failed = FailedCase(cases[0], (failure,))
            self._own_code.of_definition(submission.definition, failed, script, _ONLY_AS_WRITTEN)
        is_wide = verdict.decided_elements < ENOUGH_DECIDED * verdict.float_elements
        if is_wide and needs_cutting and not verdict.failure:
            with contextlib.suppress(ChildLost):
                traced = executor.ask(cases_in_pieces, cases)
        if self._finds_failure(traced.pieces):
            return
        self._conclude(verdict, traced, missed, cases[0])

    def _verdict(self, case: Case) -> Verdict:
        if case not in self._verdicts:
            self._send(Step(f"compiling a trace of {counted(len(case.program.nodes), 'op')}"))
            self._verdicts[case] = self._executor.check(case, repeats=3)
        return self._verdicts[case]

    def _finds_failure(self, cases: Iterable[Case], like: Failure | None = None) -> bool:
        """Whether a case fails, `like` that if given. The first is counted, triaged and shrunk."""

        def failures(case: Case) -> tuple[Failure, ...]:
            return tuple(f for f in self._verdict(case).failures if not like or _is_like(f, like))

        case = next(filter(failures, cases), None)
        if case is None:
            return False
        self._tally(case, self._verdict(case))
        if len(case.program.nodes) >= _LONG_PROGRAM:
            # A long program is slow to save and to match, and most of it is beside the point.
            parts = (valid_case(partial(failing_part, case, f)) for f in failures(case)[:8])
            part = min(filter(None, parts), key=lambda c: len(c.program.nodes), default=case)
            case = part if failures(part) else case
        failed = FailedCase(case, failures(case))
        self._send(Step(f"shrinking a failure of {counted(len(case.program.nodes), 'op')}"))
        self._triage.settle(failed)
        return True

    def _tally(self, case: Case | None, verdict: Verdict) -> None:
        labels = (*(coverage_labels(case) if case else ()), *verdict.facts)
        self._send(Judged(verdict, labels, case=case))

    def _other_traces(self, submission: Submission, call: int) -> Iterator[Case]:
        file = (submission.text, submission.filename, self._executor.target)
        self._send(Step("tracing the failing call in other forms"))
        cases: list[Case] = []
        with contextlib.suppress(ChildLost):
            cases = self._executor.ask(traces_of_call, *file, call)
        self._executor.restart()
        yield from self._configured(submission, cases)

    def _conclude(
        self, verdict: Verdict, traced: Traced, missed: Iterable[str], case: Case | None = None
    ) -> None:
        """Count the file, and say how far its check went."""
        if verdict.status == "passed":
            checked = [c for c, v in self._verdicts.items() if _has_right_values(c, v)]
            others = [v for c, v in self._verdicts.items() if c not in checked]
            for other in others[:1]:
                self._send(Said(f"Your own code passes, but its trace {_fate(other)}."))
            shares = () if others else traced.decided
            exported = self._executor.driver.exports
            scope = Scope(verdict, shares, bool(traced.pieces), tuple(missed), exported)
            for remark in (*scope.remarks(), *estimate_notes(checked), verdict.reason):
                self._send(Said(remark))
            for warning in scope.warnings():
                self._send(Said(warning, doubt=True))
            verdict = scope.counted()
        elif verdict.status != "failed":
            self._send(Said(f"not checked ({verdict.status}): {verdict.reason}"))
        self._tally(case or next(iter(traced.cases), None), verdict)

    def _why_not_shrunk(self, submission: Submission) -> str:
        if submission.untraceable:
            return submission.untraceable
        verdicts = map(self._verdict, submission.traced.cases)
        if unjudged := next((v for v in verdicts if v.status != "passed"), None):
            return f"its trace {_fate(unjudged)}"
        lacking = f". Those were compiled without its {', '.join(submission.other_settings)}"
        return _ONLY_AS_WRITTEN + lacking * bool(submission.other_settings)


def _with_backward(cases: list[Case]) -> list[Case]:
    if not all(case.program.has_gradients for case in cases):
        raise Unsupported("a trace of each call that autograd can follow")
    return [derived for case in cases for derived in differentiated(case)]


def _lacking_ops(driver: Driver, cases: Iterable[Case]) -> set[str]:
    weights = driver.vocabulary().weights
    used = {node.op for case in cases for node in case.program.nodes}
    return {name for name in used if OPS[name].generic or weights.get(name) == 0}


def _has_right_values(case: Case, verdict: Verdict) -> bool:
    """Pieces return values that the file keeps to itself, so what those share is no matter."""
    kinds = {failure.kind for failure in verdict.failures}
    return verdict.status == "passed" or (kinds == {"aliasing"} and len(case.calls) == 1)


def _fate(verdict: Verdict) -> str:
    if verdict.failure:
        return f"fails in a way of its own ({verdict.failure.message.partition(chr(10))[0]})"
    return f"could not be judged ({verdict.status}: {verdict.reason.partition(chr(10))[0]})"


def _is_like(failure: Failure, other: Failure) -> bool:
    """A wrong gradient is a wrong value in a traced backward pass, and an error may be a crash."""
    groups = (WRONG_DATA | {"gradient"}, {"error", "crash"}, {other.kind})
    return any({failure.kind, other.kind} <= group for group in groups)


def _total(verdicts: Iterable[Verdict]) -> Verdict:
    """The first verdict that is no pass, or else one pass for them all."""
    each = list(verdicts)
    totals: dict[str, Any] = {
        name: sum(getattr(verdict, name) for verdict in each)
        for name in ("calls", "float_elements", "decided_elements")
    }
    return next((v for v in each if v.status != "passed"), replace(each[0], **totals))
