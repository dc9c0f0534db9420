"""Running a script through a command that a user gave, such as `last-good/bin/python`."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fusecheck import storage
from fusecheck.errors import CANNOT_RUN, UsageError
from fusecheck.execution.lifeline import kill_group, kill_group_on_close

# Cold imports of torch on a busy host.
START_SECONDS = 300
# A shell's statuses for a command that it cannot start, ssh's for a lost host, and a kill for
# memory, seen both ways.
_NO_ANSWER = (CANNOT_RUN, 126, 127, 255, -signal.SIGKILL, 128 + signal.SIGKILL)


@dataclass(frozen=True)
class ScriptRun:
    """How a script ended. `status` is None if it ran past its time limit."""

    status: int | None
    output: str = ""

    @property
    def outcome(self) -> Literal["passed", "failed", "no answer"]:
        if self.status is None or self.status in _NO_ANSWER:
            return "no answer"
        return "failed" if self.status else "passed"

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2][:300]

    @property
    def obstacle(self) -> str:
        """Why a script that should have printed its result did not."""
        if not self.status:
            return "it ended without running the script" if self.status == 0 else "it took too long"
        return f"exit status {self.status}" + f", after: {self.last_line}" * bool(self.last_line)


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


class Command:
    """The command on a script, in a process group of its own, which dies with this process."""

    def __init__(self, words: Sequence[str], script: Path, variables: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        theirs, self._lifeline = os.pipe()
        try:
            self.process = subprocess.Popen(
                [*words, script],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env={**os.environ, **variables},
                pass_fds=[theirs],
                start_new_session=True,
            )
            kill_group_on_close(theirs, self.process.pid)
        except OSError as error:
            os.close(self._lifeline)
            raise UsageError(
                f"cannot start {words[0]}: {error.strerror}. The command is not run through a "
                "shell, so set variables with env, as in `env PYTHONPATH=old python`."
            ) from None
        finally:
            os.close(theirs)

    def stop(self, patience: float = 0) -> ScriptRun:
        """Kill it with all that it started, unless it ends in time."""
        status = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = self.process.wait(patience)
        finally:
            kill_group(self.process.pid)
            self.process.wait()
            os.close(self._lifeline)
        with self._log:
            self._log.seek(0)
            return ScriptRun(status, self._log.read().decode(errors="replace"))


def run_script(
    words: Sequence[str], source: str, timeout: float, variables: Mapping[str, str]
) -> ScriptRun:
    with tempfile.TemporaryDirectory(prefix="fusecheck-") as folder:
        storage.replace_text(script := Path(folder, "repro.py"), source)
        return Command(words, script, variables).stop(timeout)
