"""Turning Ctrl-C and SIGTERM into one KeyboardInterrupt, at a moment when that is safe."""

import math
import os
import signal
import sys
import threading
import time
from typing import Any

_SAME_INTERRUPT_SECONDS = 1.0
# A hold may never be released, and the run must still be stoppable.
_LONGEST_HOLD_SECONDS = 5.0
_RETRY_SECONDS = 0.05


class Interrupts:
    def __init__(self) -> None:
        self._handlers: dict[signal.Signals, Any] = {}
        self._raised = self._held_until = -math.inf
        self._usual_hook = sys.unraisablehook

    def install(self) -> None:
        # A runner's cancel should leave a report behind, as Ctrl-C does.
        numbers = [signal.SIGTERM]
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            numbers.append(signal.SIGINT)
        self._handlers = {number: signal.signal(number, self._handle) for number in numbers}
        self._usual_hook, sys.unraisablehook = sys.unraisablehook, self._raise_again

    def uninstall(self) -> None:
        if self._handlers:
            sys.unraisablehook = self._usual_hook
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def hold(self) -> None:
        """Signals wait until `release`."""
        self._held_until = time.monotonic() + _LONGEST_HOLD_SECONDS

    def release(self) -> None:
        self._held_until = -math.inf

    def _raise_again(self, ignored: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised in a finalizer, or in a hook of fork."""
        if ignored.exc_type is KeyboardInterrupt:
            self._raised = -math.inf
            _signal_soon(signal.SIGTERM)
        else:
            self._usual_hook(ignored)

    def _handle(self, number: int, _: object) -> None:
        now = time.monotonic()
        if now < self._held_until:
            _signal_soon(number)
        # `timeout` signals twice at once, and the second would break into the clean-up.
        elif now - self._raised > _SAME_INTERRUPT_SECONDS:
            self._raised = now
            raise KeyboardInterrupt


def _signal_soon(number: int) -> None:
    threading.Timer(_RETRY_SECONDS, os.kill, (os.getpid(), number)).start()
