"""The ledger over a pipe or xdist's connection, so that workers need no shared disk."""

import os
import pickle
import threading
import traceback
from collections.abc import Callable
from typing import Any

from fusecheck.campaign.ledger import Ledger
from fusecheck.errors import UsageError


class LedgerServer:
    """Answers the requests of RemoteLedgers, one at a time."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.lock = threading.Lock()
        self._open = True

    def close(self) -> None:
        """Refuse further requests, which leaves the ledger to the caller alone."""
        with self.lock:
            self._open = False

    def answer(self, request: bytes) -> bytes:
        """The pickled result, or the pickled exception."""
        method, arguments, keywords = pickle.loads(request)
        with self.lock:
            try:
                if not self._open:
                    raise ConnectionError("the run has ended")
                answer = getattr(self._ledger, method)(*arguments, **keywords)
            except (UsageError, ConnectionError) as error:
                answer = error
            except Exception:
                answer = RuntimeError(f"in the controller:\n{traceback.format_exc()}")
            return pickle.dumps(answer)


class RemoteLedger:
    """A worker's stand-in for the Ledger, with the same methods."""

    def __init__(self, send: Callable[[bytes], None], receive: Callable[[], bytes]) -> None:
        self._send, self._receive = send, receive

    def __getattr__(self, method: str) -> Any:
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                self._send(pickle.dumps((method, arguments, keywords)))
                answer = pickle.loads(self._receive())
            except (EOFError, OSError):
                # The controller is dead. Leaving kills this worker's children too.
                os._exit(1)
            if isinstance(answer, Exception):
                raise answer
            return answer

        return call
