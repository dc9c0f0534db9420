"""A long-lived child process that runs jobs, and is replaced when it dies or hangs."""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil

from fusecheck.errors import UsageError
from fusecheck.execution import child
from fusecheck.execution.deadline import Deadline
from fusecheck.execution.fork_server import CONTEXT
from fusecheck.execution.lifeline import kill_group

Result = TypeVar("Result")

# Cold imports of torch on a busy host.
START_SECONDS = 300
_LOG_TAIL_BYTES = 16_000


@dataclass
class ChildLost(Exception):
    """The child died, or was killed for taking too long."""

    timed_out: bool
    exit_code: int
    # The call that the compiler was given last, or NOT_IN_COMPILER.
    call: int
    output: str


class Sandbox:
    """One child process at a time, forked when the first job comes."""

    def __init__(
        self, device: str, imports: tuple[str, ...], environment: dict[str, str], deadline: Deadline
    ) -> None:
        self._deadline = deadline
        self._arguments = (environment, imports, device)
        self._current_call = CONTEXT.RawValue("i")
        self._process: Any = None
        self._ready = False

    def start(self) -> None:
        """Fork the child, once the fork server has done its imports. Raises OutOfTime."""
        if self._process is not None:
            return
        self._deadline.check()
        handle, self._log_path = tempfile.mkstemp(prefix="fusecheck-")
        self._log = os.fdopen(handle, "rb+", buffering=0)
        self._jobs, their_jobs = CONTEXT.Pipe()
        their_lifeline, self._lifeline = CONTEXT.Pipe(duplex=False)
        arguments = (their_jobs, their_lifeline, self._current_call, self._log_path)
        process = CONTEXT.Process(target=child.serve, args=(*arguments, *self._arguments))
        # Only in a thread of its own can that wait be given up.
        starting = threading.Thread(target=process.start, daemon=True)
        starting.start()
        starting.join(self._deadline.cap(START_SECONDS))
        if process.pid is None:
            Path(self._log_path).unlink()
            self._deadline.check()
            raise UsageError("the compiler could not be imported. Run `fusecheck doctor`.")
        self._process, self._ready = process, False
        their_jobs.close()
        their_lifeline.close()

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        kill_group(process.pid)
        process.kill()
        process.join()
        for handle in (self._jobs, self._lifeline, self._log):
            handle.close()
        Path(self._log_path).unlink(missing_ok=True)

    def resident_bytes(self) -> int:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self._process.pid).memory_info().rss if self._process else 0
        return 0

    def wait_until_ready(self) -> None:
        self.start()
        if self._ready:
            return
        try:
            self._receive(START_SECONDS)
        except ChildLost as lost:
            last = lost.output.strip().rpartition("\n")[2]
            raise UsageError(
                f"the compiler's process did not start ({last}). Run `fusecheck doctor`, and "
                "try fewer workers if memory is short."
            ) from None
        self._ready = True

    def run(self, timeout: float, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run a job in the child. Raises ChildLost, OutOfTime, or the job's own UsageError."""
        self.wait_until_ready()
        self._log.truncate(0)
        self._current_call.value = child.NOT_IN_COMPILER
        with contextlib.suppress(ConnectionError):
            self._jobs.send((function, arguments))
        result: Result | UsageError = self._receive(timeout)
        if isinstance(result, UsageError):
            raise result
        return result

    def _receive(self, timeout: float) -> Any:
        # The sentinel too, since a grandchild may keep the pipe open after the child has died.
        waited_for = [self._jobs, self._process.sentinel]
        ready = multiprocessing.connection.wait(waited_for, self._deadline.cap(timeout))
        if self._jobs in ready:
            with contextlib.suppress(EOFError, OSError):
                return self._jobs.recv()
        if ready:
            self._process.join(5)
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), _LOG_TAIL_BYTES, max(size - _LOG_TAIL_BYTES, 0))
        output = tail.decode(errors="replace")
        lost = ChildLost(not ready, self._process.exitcode or 0, self._current_call.value, output)
        self.stop()
        if lost.timed_out:
            self._deadline.check()
        raise lost
