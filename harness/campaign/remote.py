"""The ledger over xdist's own connection, so that workers need no shared disk."""

import contextlib
import os
import pickle
import threading
import traceback
from typing import Any

from fusecheck.campaign.ledger import Ledger
from fusecheck.errors import UsageError


class LedgerServer:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._lock = threading.Lock()
        self._open = True

    def serve(self, channel: Any) -> None:
        channel.setcallback(lambda request: self._answer(channel, request))

    def close(self) -> None:
        """After this the ledger is the caller's alone."""
        with self._lock:
            self._open = False

    def call(self, method: str, *arguments: Any, **keywords: Any) -> bytes:
        """The pickled result, or the pickled exception."""
        with self._lock:
            try:
                if not self._open:
                    raise ConnectionError("the run has ended")
                answer = getattr(self._ledger, method)(*arguments, **keywords)
            except (UsageError, ConnectionError) as error:
                answer = error
            except Exception:
                answer = RuntimeError(f"in the controller:\n{traceback.format_exc()}")
            return pickle.dumps(answer)

    def _answer(self, channel: Any, request: bytes) -> None:
        method, arguments, keywords = pickle.loads(request)
        reply = self.call(method, *arguments, **keywords)
        with contextlib.suppress(OSError):
            channel.send(reply)


class RemoteLedger:
    """Has the methods of Ledger."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel

    def __getattr__(self, method: str) -> Any:
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                self._channel.send(pickle.dumps((method, arguments, keywords)))
                answer = pickle.loads(self._channel.receive())
            except (EOFError, OSError):
                # The controller is dead. Leaving kills this worker's children too.
                os._exit(1)
            if isinstance(answer, Exception):
                raise answer
            return answer

        return call
