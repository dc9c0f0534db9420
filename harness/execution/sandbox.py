"""A long-lived child of a build that runs jobs, and is replaced when it dies or hangs."""

import pickle
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from fusecheck.errors import UsageError
from fusecheck.execution.build import Build, Step
from fusecheck.execution.child import ChildLost
from fusecheck.execution.command import START_SECONDS

Result = TypeVar("Result")


class Sandbox:
    """One child at a time. Each is started by a job, and first runs `set_up`."""

    def __init__(self, build: Build, set_up: Step, *preload: Step) -> None:
        self._preload = [pickle.dumps(step) for step in preload]
        self._build, self._set_up = build, (pickle.dumps(set_up), float(START_SECONDS))
        self._child: Connection | None = None

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

    def run(self, job: Callable[[], Result], timeout: float) -> Result:
        """Raises ChildLost, BuildLost, or the job's own UsageError."""
        request = (pickle.dumps(job), timeout)
        try:
            if not self._child:
                self._child = self._build.connect(self._preload)
                if not self._child:
                    ready, *answers = self._build.run_once(self._preload, [self._set_up, request])
                    self._require_ready(ready)
                    return self._result(answers[0])  # type: ignore[no-any-return]
                self._require_ready(self._ask(self._child, self._set_up))
            return self._result(self._ask(self._child, request))  # type: ignore[no-any-return]
        except BaseException:
            self.stop()
            raise

    def _ask(self, child: Connection, request: tuple[bytes, float]) -> bytes:
        try:
            child.send(request)
            # The other side keeps the time limit, so this one is only for a frozen host.
            if child.poll(request[1] + START_SECONDS):
                return child.recv_bytes()
        except (EOFError, OSError):
            pass
        raise self._build.lost("its process stopped answering")

    def _require_ready(self, answer: bytes) -> None:
        try:
            self._result(answer)
        except ChildLost as lost:
            raise self._build.lost(lost.last_line) from None
        except UsageError as error:
            raise self._build.lost(str(error).rstrip(".")) from None

    @staticmethod
    def _result(answer: bytes) -> Any:
        result = pickle.loads(answer)
        if isinstance(result, ChildLost | UsageError):
            raise result
        return result
