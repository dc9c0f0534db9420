"""Running scripts on another build of the compiler, through the command that a user gave."""

import importlib.util
import inspect
import math
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from fusecheck import storage
from fusecheck.errors import CANNOT_RUN, UsageError
from fusecheck.execution import script_server
from fusecheck.execution.deadline import Deadline
from fusecheck.execution.fork_server import compiler_environment
from fusecheck.execution.lifeline import kill_group, kill_group_on_close
from fusecheck.execution.sandbox import START_SECONDS

_POLL_SECONDS = 0.005
# A shell's statuses for a command that it cannot start, and a kill for memory, seen both ways.
_NO_ANSWER = (CANNOT_RUN, 126, 127, -signal.SIGKILL, 128 + signal.SIGKILL)


@dataclass(frozen=True)
class ScriptRun:
    """How a repro script ended. `status` is None if it ran past its time limit."""

    status: int | None
    seconds: float = 0.0
    output: str = ""

    @property
    def outcome(self) -> Literal["passed", "failed", "no answer"]:
        if self.status is None or self.status in _NO_ANSWER:
            return "no answer"
        return "failed" if self.status else "passed"

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2][:300]


def command_words(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(
            f"cannot split the command {command!r}: {error}. Mend its quotes."
        ) from None
    if not words:
        raise UsageError("the command is empty. Name a Python, such as /opt/last-good/bin/python.")
    # No shell sees the command, and within quotes the user's own has left a ~ alone.
    return [os.path.expanduser(words[0]), *words[1:]]  # noqa: PTH111


class _Process:
    """A command in a process group of its own, which dies with this process."""

    def __init__(self, words: list[str], environment: Mapping[str, str], log: Path) -> None:
        theirs, self._lifeline = os.pipe()
        try:
            with log.open("wb") as output:
                self._process = subprocess.Popen(
                    words,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env={**os.environ, **environment},
                    pass_fds=[theirs],
                    start_new_session=True,
                )
            kill_group_on_close(theirs, self._process.pid)
        except OSError as error:
            os.close(self._lifeline)
            raise UsageError(
                f"cannot start {words[0]}: {error.strerror}. The command is not run through a "
                "shell, so set variables with env, as in `env PYTHONPATH=old python`."
            ) from None
        finally:
            os.close(theirs)

    def status(self) -> int | None:
        return self._process.poll()

    def stop(self) -> None:
        kill_group(self._process.pid)
        self._process.wait()
        os.close(self._lifeline)


class Build:
    """A build that runs scripts. It need not have fusecheck."""

    def __init__(
        self,
        command: str,
        deadline: Deadline,
        environment: Mapping[str, str] | None = None,
        preload: Iterable[str] = (),
    ) -> None:
        self._words, self._deadline = command_words(command), deadline
        self._environment = {**compiler_environment(), **(environment or {})}
        self._preload = "\n".join(map(_import_source, ["torch", *preload]))
        self._temporary = tempfile.TemporaryDirectory(prefix="fusecheck-")
        self._folder = Path(self._temporary.name)
        self._server: _Process | None = None
        self._can_serve = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_server()
        self._temporary.cleanup()

    def run_alone(self, source: str, timeout: float) -> ScriptRun:
        """Run the command on the script, as a user would. `timeout` leaves out its start-up."""
        began, log = time.monotonic(), self._folder / "output"
        process = self._start("repro.py", source, log)
        try:
            self._wait(lambda: process.status() is not None, timeout + START_SECONDS)
            status = process.status()
        finally:
            process.stop()
        return ScriptRun(status, time.monotonic() - began, log.read_text(errors="replace"))

    def run(self, source: str, timeout: float) -> ScriptRun:
        """Run the script in a fresh fork of a server, or alone where the command allows none."""
        server = self._ready_server()
        if server is None:
            return self.run_alone(source, timeout)
        began, answer = time.monotonic(), self._folder / "status"
        storage.replace_text(self._folder / "repro.py", source)
        storage.replace_text(self._folder / "request", str(math.ceil(timeout) + 1))
        try:
            self._wait(lambda: answer.exists() or server.status() is not None, timeout)
        finally:
            if not (answered := answer.exists()):
                self._stop_server()
        status = int(answer.read_text()) if answered else None
        answer.unlink(missing_ok=True)
        return ScriptRun(None if status == -signal.SIGALRM else status, time.monotonic() - began)

    def start_server(self) -> None:
        """Begin the slow imports now, so that the first script need not wait for them."""
        if self._server and self._server.status() is not None:
            self._can_serve = (self._folder / "ready").exists()
            self._stop_server()
        if self._server is None and self._can_serve:
            for name in ("ready", "request", "status"):
                (self._folder / name).unlink(missing_ok=True)
            variables = f"import os\nos.environ.update({compiler_environment()!r})\n"
            storage.replace_text(self._folder / "preload.py", variables + self._preload)
            source = inspect.getsource(script_server)
            self._server = self._start("script_server.py", source, Path(os.devnull))

    def _ready_server(self) -> _Process | None:
        self.start_server()
        if server := self._server:
            ready = self._folder / "ready"
            self._wait(lambda: ready.exists() or server.status() is not None, START_SECONDS)
            if not ready.exists():
                self._can_serve = False
                self._stop_server()
        return self._server

    def _stop_server(self) -> None:
        server, self._server = self._server, None
        if server:
            server.stop()

    def _start(self, name: str, source: str, log: Path) -> _Process:
        storage.replace_text(self._folder / name, source)
        return _Process([*self._words, str(self._folder / name)], self._environment, log)

    def _wait(self, is_over: Callable[[], bool], seconds: float) -> None:
        """Raises OutOfTime."""
        end = time.monotonic() + seconds
        while not is_over() and time.monotonic() < end:
            time.sleep(self._deadline.cap(_POLL_SECONDS))


def _import_source(module: str) -> str:
    """Source that imports `module`. One of our own is spelt out, as the build may lack it."""
    spec = importlib.util.find_spec(module) if module.startswith("fusecheck.") else None
    return Path(spec.origin).read_text() if spec and spec.origin else f"import {module}\n"
