"""Processes whose life is tied to their parent's, and to nothing else."""

import contextlib
import fcntl
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection


def kill_group_on_close(lifeline: int, leader: int) -> None:
    """Have `leader`'s process group killed when the other end of the pipe `lifeline` closes."""
    if sys.platform == "linux":
        # The kernel sends the signal, so it works while a compiler hangs holding the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -leader)
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


class Fork:
    """A fork of this process that runs `main` on its end of `connection`, in a group of its own."""

    def __init__(self, main: Callable[[Connection], None]) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        lifeline, self._lifeline = multiprocessing.Pipe(duplex=False)

        def run() -> None:
            os.setsid()
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            self.connection.close()
            self._lifeline.close()
            kill_group_on_close(lifeline.fileno(), os.getpid())
            if not lifeline.poll():
                main(theirs)

        self.process = multiprocessing.get_context("fork").Process(target=run)
        # The parent's other threads only carry messages or draw progress.
        with warnings.catch_warnings(action="ignore"):
            self.process.start()
        theirs.close()
        lifeline.close()

    def stop(self, patience: float = 0) -> int:
        """Kill it with all that it started, unless it ends in time. Returns its exit code."""
        self.process.join(patience)
        kill_group(self.process.pid or 0)
        self.process.kill()
        self.process.join()
        self.connection.close()
        self._lifeline.close()
        return self.process.exitcode or 0
