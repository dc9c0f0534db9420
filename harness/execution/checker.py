"""Checking cases in a sandbox, where a crash or a hang is a verdict like any other."""

import re
import signal
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from fusecheck import storage
from fusecheck.backends import driver_named
from fusecheck.backends.base import Script
from fusecheck.backends.messages import normalised, shortened
from fusecheck.execution import child
from fusecheck.execution.build import ScriptRun
from fusecheck.execution.deadline import Deadline
from fusecheck.execution.fork_server import start_fork_server
from fusecheck.execution.judge import judge, judge_eager
from fusecheck.execution.machine import gpu_environment
from fusecheck.execution.sandbox import ChildLost, Sandbox
from fusecheck.execution.script_server import run_as_main, scramble_heap
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Failure, Kind, Verdict

# Compilers keep what they have built. A new child bounds that, and the history that can matter.
RECYCLE_AFTER_CASES = 250
RECYCLE_ABOVE_BYTES = 4 * 2**30
# Once a hang has been seen, a case like it that takes this long counts as hanging too.
_HANG_SECONDS = 20.0
_TELLING_OUTPUT = re.compile(
    r"what\(\):.*|Assertion.*failed.*|(?:free|malloc|munmap_chunk)\(\): .*"
)


@dataclass(frozen=True)
class Target:
    """A backend on a device, as a child process needs to know it."""

    backend: str
    device: str
    timeout: float
    imports: tuple[str, ...] = ()

    def timeout_when_seeking(self, kind: Kind) -> float:
        return min(self.timeout, _HANG_SECONDS) if kind == "timeout" else self.timeout


class Checker:
    """Gives verdicts on cases from a child process, which it replaces as needed."""

    def __init__(self, target: Target, worker: int = 0, deadline: Deadline | None = None) -> None:
        """Every method that waits for the child raises OutOfTime at `deadline`."""
        self.target, self.deadline = target, deadline or Deadline()
        self.driver = driver_named(target.backend)
        start_fork_server(self.driver.preload(target.device))
        self.environment = gpu_environment(worker) if target.device != "cpu" else {}
        self._sandbox = Sandbox(target.device, target.imports, self.environment, self.deadline)
        self._cases_run: list[Case] = []
        # What the process had run before the latest case.
        self.earlier: tuple[Case, ...] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sandbox.stop()

    def wait_until_ready(self) -> None:
        self._sandbox.wait_until_ready()

    def restart(self) -> None:
        self._sandbox.stop()
        self._cases_run = []

    def check(
        self,
        case: Case,
        *,
        repeats: int = 1,
        survey: bool = False,
        backend: str = "",
        script: Script | None = None,
        timeout: float | None = None,
    ) -> Verdict:
        """Judge a case in the child. One with a history runs in a fresh child, after that."""
        crowded = len(self._cases_run) >= RECYCLE_AFTER_CASES
        if case.history or crowded or self._sandbox.resident_bytes() > RECYCLE_ABOVE_BYTES:
            self.restart()
        target = replace(self.target, backend=backend or self.target.backend)
        for earlier in case.history:
            self.verdict_of(_judge, earlier, target, 1, False, None)
        self.earlier = tuple(self._cases_run)
        self._cases_run.append(replace(case, history=()))
        verdict = self.verdict_of(_judge, case, target, repeats, survey, script, timeout=timeout)
        # A kernel's crash is a failure, or in the first reference a fault. Either costs the child.
        crashed = verdict.failure.on_device if verdict.failure else "CUDA error" in verdict.reason
        in_eager = self.verdict_of(judge_eager, case, target.device).failure if crashed else None
        if in_eager is None:
            return verdict
        if calls := case.calls[: in_eager.call]:
            # Eager gets through these, so what fails in them is the compiler's.
            start = replace(case, calls=calls)
            verdict = self.check(
                start, repeats=repeats, backend=backend, script=script, timeout=timeout
            )
            if verdict.failure:
                return verdict
        return Verdict("unsupported", reason=f"eager on {target.device} crashes too")

    def check_fresh(self, case: Case, **how: Any) -> Verdict:
        self.restart()
        return self.check(case, **how)

    def check_elsewhere(self, case: Case) -> Verdict:
        """Check in a fresh process whose objects lie at other addresses than in the last."""
        self.restart()
        self.ask(scramble_heap)
        return self.check(case)

    def verdict_of(
        self, job: Callable[..., Verdict], *arguments: Any, timeout: float | None = None
    ) -> Verdict:
        timeout = timeout or self.target.timeout
        used = len(self._cases_run) > 1
        try:
            verdict = self._sandbox.run(timeout, job, *arguments)
        except ChildLost as lost:
            self.restart()
            return _verdict_for(lost, timeout, used)
        crashed = any(failure.kind == "crash" for failure in verdict.failures)
        if crashed or verdict.status in ("out-of-memory", "fault"):
            self.restart()
        return verdict

    def ask(self, job: Callable[..., Any], *arguments: Any) -> Any:
        """Run users' code that is no compiler's. Raises ChildLost."""
        return self._sandbox.run(self.target.timeout, job, *arguments)

    def script_fails(self, source: str) -> bool:
        """Whether `source` shows a failure. A script that cannot run shows none."""
        return self.run_script(source).outcome == "failed"

    def run_script(self, source: str) -> ScriptRun:
        """Run `source` as a script in a fresh process."""
        self.restart()
        with tempfile.TemporaryDirectory(prefix="fusecheck-") as folder:
            path = Path(folder, "repro.py")
            storage.replace_text(path, source)
            try:
                # A hang's script ends itself at the time limit.
                self._sandbox.run(2 * self.target.timeout, run_as_main, str(path))
            except ChildLost as ended:
                return ScriptRun(None if ended.timed_out else ended.exit_code, output=ended.output)
        raise AssertionError("a script ends its process")


def _judge(
    case: Case, target: Target, repeats: int, survey: bool, script: Script | None
) -> Verdict:
    driver = driver_named(target.backend)
    return judge(
        case,
        driver,
        target.device,
        repeats=repeats,
        survey=survey,
        script=script,
        entering=child.entering,
        leaving=leaving,
    )


def leaving(call: int) -> None:
    """Tell the parent that this call has returned, and that no other is under way."""
    child.entering(_mirrored(call))


def _mirrored(call: int) -> int:
    """Maps a call to the number below NOT_IN_COMPILER that means "after that call", and back."""
    return child.NOT_IN_COMPILER - 1 - call


def _verdict_for(lost: ChildLost, timeout: float, used: bool) -> Verdict:
    """The verdict on a lost child. If it was `used`, a compiler may have damaged it earlier."""
    call = max(lost.call, _mirrored(lost.call), 0)
    used = used or lost.call != child.NOT_IN_COMPILER
    if lost.timed_out:
        failure = Failure("timeout", f"no result within {timeout:g} s", call)
    elif lost.exit_code == -signal.SIGKILL:
        return Verdict("out-of-memory", reason="killed from outside, as the kernel does for memory")
    else:
        code = lost.exit_code
        how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        said = _TELLING_OUTPUT.search(lost.output)
        message = f"the process died with {how}" + (f"\n{shortened(said[0])}" if said else "")
        failure = Failure(
            "crash", message, call, f"{how} {normalised(said[0]) if said else ''}".strip()
        )
    if lost.call <= child.NOT_IN_COMPILER and (lost.timed_out or not used):
        return Verdict("fault", reason=f"in the reference run, {failure.message}")
    return Verdict("failed", (failure,), calls=call + 1, traceback=lost.output)
