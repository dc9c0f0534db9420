"""The process in which a compiler runs jobs. It may die or hang at any moment."""

import contextlib
import faulthandler
import gc
import mmap
import os
import pickle
import resource
import tempfile
import warnings
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait

from fusecheck.errors import UsageError
from fusecheck.execution.lifeline import Fork

NOT_IN_COMPILER = -1
_LOG_TAIL_BYTES = 16_000

_current_call = memoryview(bytearray(4)).cast("i")


def entering(call: int) -> None:
    """Tell the parent which call to blame if this process dies."""
    _current_call[0] = call


@dataclass
class ChildLost(Exception):
    """The child died, or was killed for taking too long."""

    timed_out: bool
    exit_code: int
    # The call that the compiler was given last, or NOT_IN_COMPILER.
    call: int
    output: str

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2][:300] or "it ended without a word"

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return ChildLost, (self.timed_out, self.exit_code, self.call, self.output)


class Child:
    """A fork of this process. Jobs and results stay pickled here, so that they cannot change it."""

    def __init__(self) -> None:
        global _current_call
        _current_call = memoryview(mmap.mmap(-1, 4)).cast("i")
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._fork = Fork(self._serve)

    def run(self, job: bytes, timeout: float, *clients: Connection) -> bytes:
        """The job's result, its UsageError, or ChildLost. A client that hangs up ends the wait."""
        self._log.truncate(0)
        entering(NOT_IN_COMPILER)
        jobs = self._fork.connection
        with contextlib.suppress(ConnectionError):
            jobs.send_bytes(job)
        # The sentinel too, since a grandchild may keep the pipe open after the child has died.
        ready = wait([jobs, self._fork.process.sentinel, *clients], timeout)
        if jobs in ready:
            with contextlib.suppress(EOFError, OSError):
                return jobs.recv_bytes()
        code = self._fork.stop(patience=5 if set(ready) - set(clients) else 0)
        start = max(os.fstat(self._log.fileno()).st_size - _LOG_TAIL_BYTES, 0)
        output = os.pread(self._log.fileno(), _LOG_TAIL_BYTES, start).decode(errors="replace")
        return pickle.dumps(ChildLost(not ready, code, _current_call[0], output))

    def stop(self) -> None:
        self._fork.stop()
        self._log.close()

    def _serve(self, jobs: Connection) -> None:
        for stream in (1, 2):
            os.dup2(self._log.fileno(), stream)
        faulthandler.enable(2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        warnings.simplefilter("ignore")
        gc.enable()
        with contextlib.suppress(EOFError, BrokenPipeError):
            while True:
                try:
                    jobs.send(jobs.recv()())
                except UsageError as error:
                    jobs.send(error)
