"""Checking cases on a build, where a crash or a hang is a verdict like any other."""

import re
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from fusecheck import storage
from fusecheck.backends import driver_named
from fusecheck.backends.messages import normalised, shortened
from fusecheck.execution import child, jobs, observer
from fusecheck.execution.build import Build, own_build
from fusecheck.execution.child import ChildLost
from fusecheck.execution.command import ScriptRun
from fusecheck.execution.jobs import Request, Result
from fusecheck.execution.judge import judge_eager
from fusecheck.execution.machine import gpu_environment
from fusecheck.execution.sandbox import Sandbox
from fusecheck.ir.case import Case, Input, Program, Storage, Values, make_node, unshared_call
from fusecheck.ir.layout import dense_layout
from fusecheck.ir.verdict import Failure, Kind, Verdict
from fusecheck.ops import OPS

Answer = TypeVar("Answer")

# Compilers keep what they have built. A new child bounds that, and the history that can matter.
RECYCLE_AFTER_CASES = 250
RECYCLE_ABOVE_BYTES = 4 * 2**30
# Once a hang has been seen, a case like it that takes this long counts as hanging too.
_HANG_SECONDS = 20.0
_TELLING_OUTPUT = re.compile(
    r"what\(\):.*|Assertion.*failed.*|(?:free|malloc|munmap_chunk)\(\): .*"
)
# The smallest case that shows whether a backend works at all.
PROBE = Case(
    Program((Input("x", "float32"),), (make_node("y", "add", "x", "x"),), ("y",)),
    (unshared_call([(dense_layout((4, 8)), Storage("float32", 32, Values("whole")))]),),
)


@dataclass(frozen=True)
class Target:
    """A backend on a device, as a child process needs to know it."""

    backend: str
    device: str
    timeout: float
    imports: tuple[str, ...] = ()
    # The same on the baseline, so that the order of a set cannot pass for a difference of builds.
    hash_seed: int = 0
    # Matches the files whose conditions a request may observe.
    observed: str = ""

    def timeout_when_seeking(self, kind: Kind) -> float:
        return min(self.timeout, _HANG_SECONDS) if kind == "timeout" else self.timeout

    def own_build(self) -> Build:
        return own_build(driver_named(self.backend).preload(self.device), self.hash_seed)


class Executor:
    """Turns requests into results in a child of one build, which it replaces as needed."""

    def __init__(self, target: Target, build: Build | None = None, worker: int = 0) -> None:
        """The build is this Python's own unless given. Workers take the GPUs in turn."""
        self.target, self.driver, self.worker = target, driver_named(target.backend), worker
        self.build = build or target.own_build()
        self.variables = gpu_environment(worker) if target.device != "cpu" else {}
        if self.build.command:
            # It may lack the modules that registered these ops.
            ops = {name: op for name, op in OPS.items() if op.rule.startswith("opaque")}
            set_up = partial(jobs.set_up, target.device, self.variables, ops)
        else:
            ours = (Path.cwd(), sys.path, [*target.imports])
            set_up = partial(jobs.set_up_like_parent, target.device, self.variables, *ours)
        probing = [partial(observer.prepare, target.observed)] * bool(target.observed)
        self._sandbox = Sandbox(self.build, set_up, *probing)
        self._cases_run: list[Case] = []
        # What the process had run before the latest case.
        self.earlier: tuple[Case, ...] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restart()

    def seeking_hangs(self) -> "Executor":
        """Another on the same build, with the shorter limit."""
        timeout = self.target.timeout_when_seeking("timeout")
        return Executor(replace(self.target, timeout=timeout), self.build, self.worker)

    def restart(self) -> None:
        self._sandbox.stop()
        self._cases_run = []

    def restart_elsewhere(self) -> None:
        """Start a child whose objects lie at other addresses than the last one's."""
        self.restart()
        self.ask(jobs.scramble_heap)

    def check(self, case: Case, **how: Any) -> Verdict:
        return self.execute(case, **how).verdict

    def execute(
        self, case: Case, *, fresh: bool = False, timeout: float | None = None, **how: Any
    ) -> Result:
        """`how` holds fields of the Request. A case with a history always gets a fresh child."""
        target = self.target
        if fresh or case.history or len(self._cases_run) >= RECYCLE_AFTER_CASES:
            self.restart()
        self.earlier = tuple(self._cases_run)
        self._cases_run += [*case.history, replace(case, history=())]
        request = replace(Request(case, target.backend, target.device), **how)
        limit = (timeout or target.timeout) + target.timeout * len(case.history)
        result = self._result_of(partial(jobs.execute, request), limit)
        verdict = result.verdict
        # A kernel's crash is a failure, or in the first reference a fault. Either costs the child.
        crashed = verdict.failure.on_device if verdict.failure else "CUDA error" in verdict.reason
        in_eager = crashed and self.result_of(judge_eager, case, target.device).verdict.failure
        if not in_eager:
            return result
        if calls := case.calls[: in_eager.call]:
            # Eager gets through these, so what fails in them is the compiler's.
            result = self.execute(replace(case, calls=calls), timeout=timeout, **how)
            if result.verdict.failure:
                return result
        return Result(Verdict("unsupported", reason=f"eager on {target.device} crashes too"))

    def result_of(self, job: Callable[..., Verdict], *arguments: Any) -> Result:
        return self._result_of(partial(jobs.measured, job, *arguments), self.target.timeout)

    def _result_of(self, job: Callable[[], Result], timeout: float) -> Result:
        try:
            result = self._sandbox.run(job, timeout)
        except ChildLost as lost:
            verdict = _verdict_for(lost, timeout, used=len(self._cases_run) > 1)
            result = Result(verdict, timeout * lost.timed_out, sys.maxsize)
        verdict = result.verdict
        is_spoilt = any(failure.kind == "crash" for failure in verdict.failures)
        is_spoilt = is_spoilt or verdict.status in ("out-of-memory", "fault")
        if is_spoilt or result.resident_bytes > RECYCLE_ABOVE_BYTES:
            self.restart()
        return result

    def ask(self, job: Callable[..., Answer], *arguments: Any) -> Answer:
        """Run code that is no compiler's. Raises ChildLost."""
        return self._sandbox.run(partial(job, *arguments), self.target.timeout)

    def run_script(self, source: str) -> ScriptRun:
        """Run `source` as a script in a fresh process."""
        self.restart()
        with tempfile.TemporaryDirectory(prefix="fusecheck-") as folder:
            storage.replace_text(path := Path(folder, "repro.py"), source)
            try:
                # A hang's script ends itself at the time limit.
                self._sandbox.run(partial(jobs.run_as_main, str(path)), 2 * self.target.timeout)
            except ChildLost as ended:
                return ScriptRun(None if ended.timed_out else ended.exit_code, ended.output)
        raise AssertionError("a script ends its process")


def _verdict_for(lost: ChildLost, timeout: float, used: bool) -> Verdict:
    """The verdict on a lost child. If it was `used`, a compiler may have damaged it earlier."""
    call = max(lost.call, jobs.mirrored(lost.call), 0)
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
