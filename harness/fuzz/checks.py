"""Checking programs, alone or in batches, and passing on what came of each."""

from collections.abc import Sequence
from dataclasses import replace

from fusecheck.execution.batching import combined, member_at_fault
from fusecheck.execution.build import BuildLost
from fusecheck.execution.jobs import Result
from fusecheck.execution.workers import Send
from fusecheck.fuzz import budget
from fusecheck.fuzz.contrast import Contrast
from fusecheck.fuzz.feedback import Feedback, Program
from fusecheck.fuzz.tasks import Checking
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Evidence, FailedCase, Failure, Verdict, same_failure
from fusecheck.store.messages import Judged, Said, Sampled
from fusecheck.triage.labels import coverage_labels
from fusecheck.triage.pipeline import Triage

# Programs that pass are run on the baseline too, for its pace. These few wait for no share.
_FIRST_SAMPLES, _FIRST_SECONDS = 4, 5.0


class Checks:
    def __init__(
        self, triage: Triage, send: Send, feedback: Feedback | None, contrast: Contrast | None
    ) -> None:
        """Compiles are observed if there is a `contrast`, as in any guided run."""
        self._triage, self._send, self._feedback, self._contrast = triage, send, feedback, contrast
        self._builds, self._baseline = triage.builds, triage.builds.baseline
        self._samples, self._sampling = 0, budget.Allowance(budget.SAMPLES)

    def check(self, batch: Sequence[Program]) -> tuple[Failure, ...]:
        """Check a batch, in halves if it raises. Returns what went wrong in it as a whole."""
        together = combined([program.case for program in batch])
        how = {"survey": len(batch) > 1, "observe": bool(self._contrast)}
        result = self._execute(together, batch[0].evidence.tries, **how)
        verdict = result.verdict
        if len(batch) == 1:
            if self._contrast and verdict.shortfalls and self._builds.tested.target.observed:
                # No finding may rest on a compiler with probes in it. The failure may be flaky.
                unprobed = self._execute(together, 3 * batch[0].evidence.tries)
                result = replace(unprobed, signal=result.signal, code=result.code)
                verdict = result.verdict
            self._take(batch[0], result)
            self._learn(together, batch, result)
            return verdict.shortfalls
        blamed = {member_at_fault(failure) for failure in verdict.failures}
        if verdict.status not in ("passed", "failed") or None in blamed:
            middle = len(batch) // 2
            halves = self.check(batch[:middle]) + self.check(batch[middle:])
            whole, parts = verdict.failure, replace(verdict, failures=halves)
            # The time limit is for one program, so a slow batch shows nothing.
            if whole and whole.kind != "timeout" and not same_failure(parts, whole):
                self._examine_together(batch)
            return verdict.shortfalls
        innocent = [program for i, program in enumerate(batch) if i not in blamed]
        calls = sum(len(program.case.calls) for program in innocent)
        passed = replace(verdict, status="passed", failures=(), calls=calls)
        self._count(innocent, passed, result.seconds / len(batch))
        for program in (program for program in batch if program not in innocent):
            alone = self._execute(program.case)
            # Its elements were counted with the batch.
            again = replace(alone.verdict, float_elements=0, decided_elements=0)
            self._take(program, replace(alone, verdict=again))
        rest = [program for program in batch if program.status != "failed"]
        if len(rest) > len(innocent):
            self._examine_together(rest, batch)
        self._learn(together, innocent, result)
        return verdict.failures

    def _learn(self, compiled: Case, programs: Sequence[Program], result: Result) -> None:
        passed = [program for program in programs if program.status == "passed"]
        if self._contrast:
            self._contrast.take(compiled, [program.case for program in passed], result)
        if self._feedback and passed:
            self._feedback.take(passed, result, alone=compiled is passed[0].case)

    def _execute(
        self, case: Case, tries: int = 1, survey: bool = False, observe: bool = False
    ) -> Result:
        self._send(Checking(case))
        # The baseline goes first, so that no cache of kernels makes it look quicker.
        there = self._sample(case, survey)
        build = self._builds.searched if observe else self._builds.tested
        for attempt in range(tries):
            result = build.execute(case, survey=survey, observe=observe, fresh=attempt > 0)
            if result.verdict.status != "passed":
                break
        if there and result.verdict.status == "passed":
            self._samples += 1
            has_passed = there.verdict.status == "passed"
            self._send(Sampled(result.seconds, there.seconds if has_passed else None))
        self._send(Checking(None))
        return result

    def _sample(self, case: Case, survey: bool) -> Result | None:
        is_first = self._samples < _FIRST_SAMPLES and self._sampling.spent < _FIRST_SECONDS
        if not self._baseline or not (self._sampling.is_left or is_first):
            return None
        try:
            with self._sampling.spending():
                return self._baseline.execute(case, survey=survey)
        except BuildLost as lost:
            self._send(Said(f"During the run, {lost}", doubt=True))
            self._baseline = None
            return None

    def _take(self, program: Program, result: Result) -> None:
        verdict = result.verdict
        self._count([program], verdict, result.seconds)
        if verdict.shortfalls:
            failed = FailedCase(program.case, verdict.shortfalls, program.number, program.evidence)
            self._triage.examine(failed)

    def _count(self, programs: Sequence[Program], verdict: Verdict, seconds: float) -> None:
        """A batch's facts count once, since they belong to no one program."""
        for program in programs:
            program.status = verdict.status
        # What has passed in an earlier run counts as run again, and not as a program.
        new = [p for p in programs if p.number is not None or not p.evidence.since]
        if verdict.status in ("passed", "failed"):
            labels = [label for program in new for label in coverage_labels(program.case)]
            totals = replace(verdict, failures=(), traceback="")
            judged = Judged(totals, (*labels, *verdict.facts), len(new), seconds=seconds)
            self._send(replace(judged, replayed=len(programs) - len(new)))
        else:
            self._send(Judged(verdict, case=programs[0].case))

    def _examine_together(self, *batches: Sequence[Program]) -> None:
        """Examine the first of `batches` that fails, though its programs pass alone."""
        for batch in batches:
            together = combined([program.case for program in batch])
            if failures := self._execute(together).verdict.failures:
                # Only the very batch that once passed has a past.
                evidence = batch[0].evidence if batch is batches[-1] else Evidence()
                self._triage.examine(FailedCase(together, failures, batch[0].number, evidence))
                return
