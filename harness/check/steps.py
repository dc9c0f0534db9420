"""What `check` says while it works, since one step on a real model can take minutes."""

import contextlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from fusecheck.execution.workers import Message
from fusecheck.report.text import printable

_QUIET_SECONDS = 15.0


@dataclass(frozen=True)
class Step(Message[None]):
    """What the worker turns to, such as "compiling your own code"."""

    doing: str


class Steps:
    """A line for each step, and another now and then while it lasts."""

    def __init__(self, began: float) -> None:
        self._began, self._doing, self._said = began, "starting", time.time()

    def begin(self, doing: str) -> None:
        self._doing = doing
        self._say(doing)

    def tick(self) -> bool:
        """Always true, so that it can serve as a loop's condition."""
        if time.time() - self._said > _QUIET_SECONDS:
            self._say(f"still {self._doing}")
        return True

    @contextlib.contextmanager
    def ticking(self) -> Iterator[None]:
        """For a step that blocks. The thread is gone before any worker is forked."""
        done = threading.Event()

        def wait() -> None:
            while not done.wait(1):
                self.tick()

        with ThreadPoolExecutor(1) as pool:
            pool.submit(wait)
            try:
                yield
            finally:
                done.set()

    def _say(self, text: str) -> None:
        self._said = time.time()
        print(f"[{self._said - self._began:4.0f} s] {printable(text)}", flush=True)
