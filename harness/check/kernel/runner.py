"""Trying inputs in a child process, where a crash or a hang is an outcome like any other."""

import math
import pickle
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import torch

from fusecheck.check.kernel.judge import Judge
from fusecheck.check.kernel.subject import Subject
from fusecheck.check.kernel.survey import survey
from fusecheck.check.kernel.trial import Outcome, Plan, Trial
from fusecheck.check.kernel.watchdog import HUNG
from fusecheck.errors import UsageError
from fusecheck.execution.child import NOT_IN_COMPILER, Child, ChildLost
from fusecheck.ir.verdict import Failure

# A file may build an extension, and a kernel's first call may compile and tune it.
_LOAD_SECONDS = 900.0
_COMPILE_SECONDS = 60.0
_FIRST_HANG_SECONDS, _LEAST_HANG_SECONDS = 30.0, 5.0
_SLOW_SECONDS = 3.0

# The child's own, and a subject that reaches it through a fork.
_judge: list[Judge] = []
_inherited: list[Subject] = []


class Process(Protocol):
    def run(self, job: Callable[[], Any], timeout: float) -> Any:
        """Raises ChildLost, or the job's own UsageError."""

    def stop(self) -> None: ...


class Forked:
    """Forks of this process, so that a kernel may be a closure. They cannot use its GPU."""

    def __init__(self) -> None:
        self._child: Child | None = None

    def run(self, job: Callable[[], Any], timeout: float) -> Any:
        if not self._child:
            self._child = Child()
            self.run(partial(torch.set_num_threads, 1), _LOAD_SECONDS)
        result = pickle.loads(self._child.run(pickle.dumps(job), timeout))
        if isinstance(result, ChildLost):
            self._child = None
        if isinstance(result, ChildLost | UsageError):
            raise result
        return result

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.stop()


class Here:
    """This very process, with no time limit."""

    def run(self, job: Callable[[], Any], timeout: float) -> Any:
        return job()

    def stop(self) -> None:
        pass


def inherit(subject: Subject | None) -> Callable[[], Subject]:
    """What gives `subject` in this process and its forks. None lets go of it."""
    _judge.clear()
    _inherited[:] = [subject] if subject else []
    return _inherited_subject


def _inherited_subject() -> Subject:
    return _inherited[0]


def _load(read: Callable[[], Subject]) -> None:
    _judge[:] = [Judge(read())]


def _apply(job: Callable[..., Any], *arguments: Any) -> Any:
    return job(_judge[0], *arguments)


def _survey(judge: Judge) -> Plan:
    return survey(judge.subject, judge.inputs)


class Runner:
    """Creating one loads the subject and surveys it. Raises UsageError."""

    def __init__(
        self, process: Process, read: Callable[[], Subject], timeout: float | None
    ) -> None:
        self._process, self._read, self._timeout = process, read, timeout
        self._is_loaded, self._is_apart = False, not isinstance(process, Here)
        # True once this process's own GPU is lost, after which nothing can be tried.
        self.is_spent = False
        self._has_hung = False
        self._seconds: list[tuple[dict[str, int], float]] = []
        self.plan: Plan = self.ask(_survey)

    def restart(self) -> None:
        self._process.stop()
        self._is_loaded = False

    def ask(self, job: Callable[..., Any], *arguments: Any) -> Any:
        """Run `job` on the judge and `arguments`. It does not call the kernel."""
        try:
            if not self._is_loaded:
                self._process.run(partial(_load, self._read), _LOAD_SECONDS)
                self._is_loaded = True
            return self._process.run(partial(_apply, job, *arguments), _LOAD_SECONDS)
        except ChildLost as lost:
            what = "did not finish" if lost.timed_out else f"died with {_how(lost)}"
            raise UsageError(
                f"before the kernel was called, the process {what}: {lost.last_line}. Mend the "
                "file or the reference, and put a test's own calls in a main block."
            ) from None

    def expected_seconds(self, trial: Trial) -> float:
        """At most, if time grows with each size as the reference's tensors do."""
        sizes = self.plan.sizes_in(trial)

        def growth(earlier: dict[str, int]) -> float:
            ratios = (
                (sizes[s.name] / max(earlier[s.name], 1)) ** s.degree for s in self.plan.sizes
            )
            return math.prod(max(ratio, 1) for ratio in ratios)

        return min((seconds * growth(earlier) for earlier, seconds in self._seconds), default=0)

    def is_too_slow(self, trial: Trial) -> bool:
        return self.expected_seconds(trial) > max(_SLOW_SECONDS, 2 * self.expected_seconds(Trial()))

    def limit(self, trial: Trial) -> float:
        """After which a call has hung."""
        usual = _LEAST_HANG_SECONDS + min(10 * self.expected_seconds(trial), _LOAD_SECONDS)
        return self._timeout or (usual if self._seconds or self._has_hung else _FIRST_HANG_SECONDS)

    def outcome(self, trial: Trial) -> Outcome:
        if self.is_spent:
            return Outcome("slow")
        if not self._is_loaded:
            self.ask(id)
        limit, began = self.limit(trial), time.monotonic()
        job = partial(_apply, Judge.outcome, self.plan, trial, limit * self._is_apart)
        patience = 2 * limit + (_COMPILE_SECONDS if self._seconds else _LOAD_SECONDS)
        try:
            outcome: Outcome = self._process.run(job, patience)
        except ChildLost as lost:
            self._is_loaded = False
            self._has_hung |= lost.exit_code == HUNG
            return _lost(lost, limit)
        if outcome.status == "right":
            self._seconds.append((self.plan.sizes_in(trial), time.monotonic() - began))
        if outcome.is_fatal:
            self.restart()
            self.is_spent = not self._is_apart
        return outcome


def _how(lost: ChildLost) -> str:
    code = lost.exit_code
    return signal.Signals(-code).name if code < 0 else f"exit status {code}"


def _lost(lost: ChildLost, limit: float) -> Outcome:
    if lost.timed_out:
        return Outcome("slow")
    if lost.exit_code == HUNG:
        return Outcome("wrong", Failure("timeout", f"no result within {limit:.3g} s", lost.call))
    # That is how a process ends when memory runs out.
    if lost.exit_code == -signal.SIGKILL or lost.call == NOT_IN_COMPILER:
        return Outcome("lost", reason=f"{_how(lost)}: {lost.last_line}")
    return Outcome(
        "wrong", Failure("crash", f"the process died with {_how(lost)}", lost.call, _how(lost))
    )
