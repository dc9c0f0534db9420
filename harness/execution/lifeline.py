"""Tying a process's life to its parent's, and to nothing else."""

import contextlib
import fcntl
import os
import signal
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection


def kill_group_on_close(lifeline: int, leader: int) -> None:
    """Have `leader`'s process group killed when the other end of the pipe `lifeline` closes."""
    if sys.platform == "linux":
        # The kernel sends the signal, so it works while a compiler hangs holding the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -leader)
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)


def die_with_parent(lifeline: Connection) -> None:
    """Lead a process group that is killed when the parent's end of `lifeline` closes."""
    os.setsid()
    kill_group_on_close(lifeline.fileno(), os.getpid())
    if lifeline.poll():
        os._exit(0)


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


@contextlib.contextmanager
def ignoring_ctrl_c() -> Iterator[None]:
    """Processes started in here ignore Ctrl-C, which would end their imports in a traceback."""
    with contextlib.ExitStack() as stack:
        # Only the main thread may set handlers.
        with contextlib.suppress(ValueError):
            previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
            stack.callback(signal.signal, signal.SIGINT, previous)
        yield
