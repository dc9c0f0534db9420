"""A worker's loop: take a task, do it, and tell the controller."""

import contextlib
import signal
import time
import traceback
from collections.abc import Iterator, Sequence

from hypothesis.strategies import SearchStrategy

from fusecheck.change.aim import aim_of
from fusecheck.errors import UsageError
from fusecheck.execution.batching import Batcher
from fusecheck.execution.workers import Send
from fusecheck.fuzz import budget, tasks
from fusecheck.fuzz.checks import Checks
from fusecheck.fuzz.contrast import Contrast
from fusecheck.fuzz.feedback import Feedback, Program
from fusecheck.fuzz.screening import Previews
from fusecheck.fuzz.sources import Sources
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Verdict
from fusecheck.settings import Settings
from fusecheck.store.issues import Issue
from fusecheck.store.messages import Judged, Suspect
from fusecheck.triage.pipeline import Triage

# Of this process's own time, so that only an eager kernel that hangs can use it up.
_TASK_SECONDS = 600


class Loop:
    def __init__(
        self, settings: Settings, triage: Triage, strategy: SearchStrategy[Case] | None, send: Send
    ) -> None:
        self._triage, self._send, tested = triage, send, triage.builds.tested
        previews = Previews(tested) if settings.is_guided and tested.driver.has_preview else None
        self._sources = Sources(settings, tested, strategy, triage.issues, send, previews)
        keeps, contrast = settings.is_guided or settings.history, None
        feedback = Feedback(tested, send, bool(settings.history), previews) if keeps else None
        if settings.is_guided:
            aim = aim_of(settings, tested.target.backend)
            share = budget.CONTRAST_OF_A_CHANGE if settings.is_diff else budget.CONTRAST
            contrast = Contrast(aim, triage.builds, send, share)
        self._checks = Checks(triage, send, feedback, contrast)
        self._batcher = Batcher[Program](tested.driver.batch)
        self._spent: dict[str, float] = {}

    def run(self) -> None:
        while task := self._send(tasks.NextTask(self._spent, self._batcher.has_waiting)):
            self._spent = {}
            signal.setitimer(signal.ITIMER_PROF, _TASK_SECONDS)
            with self._guarded():
                self._do(task)

    def _do(self, task: tasks.Task) -> None:
        match task:
            case tasks.Draw(number, source):
                case = None
                with self._charged([source]), self._guarded(number):
                    case = self._sources.program(task)
                for batch in self._batcher.add(Program(case, source, number), case) if case else ():
                    self._check(batch)
            case tasks.Flush():
                self._check(self._batcher.take_one())
            case tasks.Replay(saved):
                batch = [Program(each.case, tasks.SAVED, evidence=each.evidence) for each in saved]
                with self._charged([tasks.SAVED]):
                    passed = not self._checks.check(batch)
                keys = tuple(each.key for each in saved)
                failed = tuple(k for k, p in zip(keys, batch, strict=True) if p.status != "passed")
                self._send(tasks.Replayed(keys, failed, passed and not failed))
            case Suspect():
                with self._charged([tasks.SHRINKING]):
                    self._triage.investigate(task)
            case Issue():
                with self._charged([tasks.TRIALS]):
                    self._triage.issues.stands(task)

    def _check(self, batch: Sequence[Program]) -> None:
        with (
            self._charged([program.source for program in batch]),
            self._guarded(case=batch[0].case),
        ):
            self._checks.check(batch)
        numbers = tuple(program.number for program in batch if program.number is not None)
        judged = sum(program.status in ("passed", "failed") for program in batch)
        self._send(tasks.Checked(numbers, judged))

    @contextlib.contextmanager
    def _charged(self, works: Sequence[str]) -> Iterator[None]:
        began = time.monotonic()
        yield
        for work in works:
            self._spent[work] = self._spent.get(work, 0) + (time.monotonic() - began) / len(works)

    @contextlib.contextmanager
    def _guarded(self, number: int | None = None, case: Case | None = None) -> Iterator[None]:
        """A bug of ours fails the run, but costs one task and not the night."""
        try:
            yield
        except (UsageError, ConnectionError):
            raise
        except Exception as error:
            reason = f"{error!r}\n{traceback.format_exc()}"
            self._send(Judged(Verdict("fault", reason=reason), case=case))
            self._triage.let_go()
            if number is not None:
                self._send(tasks.Checked((number,), 0))
