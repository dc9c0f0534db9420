"""Ending a process whose kernel hangs, but not one that is compiling. Repro scripts quote this."""

import contextlib
import re
import signal
import sys
import threading
import traceback
from collections.abc import Iterator

# The signal kills by itself, so this works while a kernel holds the GIL.
HUNG = -signal.SIGALRM
_POLL_SECONDS = 0.05
_COMPILING = re.compile(
    r"triton/(compiler/|runtime/build|runtime/autotuner.py:_bench)"
    r"|_dynamo/convert|cpp_extension|importlib._bootstrap"
)


def _is_compiling() -> bool:
    stacks = (traceback.walk_stack(frame) for frame in sys._current_frames().values())
    codes = (frame.f_code for stack in stacks for frame, _ in stack)
    return any(_COMPILING.search(f"{code.co_filename}:{code.co_name}") for code in codes)


@contextlib.contextmanager
def hanging_after(seconds: float) -> Iterator[None]:
    """The time starts again after each compile."""
    done = threading.Event()

    def watch() -> None:
        was_compiling = False
        while not done.wait(_POLL_SECONDS):
            if (is_compiling := _is_compiling()) != was_compiling:
                signal.setitimer(signal.ITIMER_REAL, 0 if is_compiling else seconds)
            was_compiling = is_compiling

    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        signal.setitimer(signal.ITIMER_REAL, 0)
