"""A build of the compiler: the one that this Python has, or one behind a user's command."""

import atexit
import base64
import contextlib
import functools
import importlib
import io
import os
import pickle
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Self

from fusecheck import storage
from fusecheck.errors import UsageError
from fusecheck.execution.command import START_SECONDS, Command, command_words, run_script
from fusecheck.execution.server import RESULT

_VARIABLES = {
    # The usual check initialises CUDA, after which a forked child cannot use it.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    # Beside the default of 1,000, this saves a tenth of Inductor's time in Python.
    "SYMPY_CACHE_SIZE": "50000",
}
_VERSION = "Its Python is "
# For any Python 3, so that an old one can say that it is.
_SURVEY = f"import sys\nprint({_VERSION!r} + '%d.%d' % sys.version_info[:2])\nsys.exit()\n"
_UNPACK = """\
import base64, os, sys, tempfile
package = tempfile.TemporaryFile()
package.write(base64.b64decode({package!r}))
package.flush()
sys.path.insert(0, "/dev/fd/%d" % package.fileno())
sys.path.append(os.getcwd())
"""
_START = """\
import os, pickle
os.environ.update({variables!r})
from fusecheck.execution import server
server.{call}
"""
_POLL_SECONDS = 0.01

Step = Callable[[], object]


class BuildLost(UsageError):
    """A build no longer starts, or no longer answers."""


def importing(modules: Iterable[str]) -> tuple[Step, ...]:
    names = dict.fromkeys(["fusecheck.execution.jobs", *modules])
    return tuple(functools.partial(importlib.import_module, name) for name in names)


class Build:
    """Starts the build's fork server, which does the steps of `preload` before it forks."""

    def __init__(
        self, command: str, preload: tuple[Step, ...], hash_seed: int, within: str | None = None
    ) -> None:
        """An empty command means this Python. Any other gets a copy of fusecheck in its script."""
        self.command, self._preload = command, pickle.dumps(preload)
        self._words = command_words(command) if command else [sys.executable]
        self._variables = {name: os.environ.get(name, text) for name, text in _VARIABLES.items()}
        self._variables["PYTHONHASHSEED"] = str(hash_seed)
        if command:
            self._require_python()
        self._folder = tempfile.TemporaryDirectory(prefix="fusecheck-", dir=within)
        self.folder = self._folder.name
        self._address, script = f"{self._folder.name}/s", Path(self._folder.name, "server.py")
        call = f"serve({self._address!r}, pickle.loads({self._preload!r}))"
        storage.replace_text(script, self._script(call))
        self._server: Command | None = Command(self._words, script, self._variables)
        self._wait_for_server(self._server)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._server:
            self._server.stop()
        self._folder.cleanup()

    def connect(self, steps: list[bytes]) -> Connection | None:
        """To a new child, once the server has done `steps`. None if the command hosts no server."""
        if not self._server:
            return None
        try:
            connection = Client(self._address)
            connection.send(steps)
            return connection
        except OSError as error:
            raise self.lost(f"its process has gone ({error.strerror})") from None

    def run_once(self, steps: list[bytes], jobs: list[tuple[bytes, float]]) -> list[bytes]:
        """The jobs' results, from a process that is started for them. Raises BuildLost."""
        preload = f"[*pickle.loads({self._preload!r}), *map(pickle.loads, {steps!r})]"
        script = self._script(f"run_once({preload}, {jobs!r})")
        run = run_script(self._words, script, START_SECONDS + jobs[-1][1], self._variables)
        if not (results := run.output.split(RESULT)[1:]):
            raise self.lost(run.obstacle)
        return [base64.b64decode(result.partition("\n")[0]) for result in results]

    def lost(self, why: str) -> BuildLost:
        if not self.command:
            return BuildLost(
                f"the compiler's process did not start: {why}. Run `fusecheck doctor`, and try "
                "fewer workers if memory is short."
            )
        return BuildLost(
            f"the baseline `{self.command}` cannot run: {why}. It must run the Python script that "
            "is given as its last argument, with torch and the compiler installed."
        )

    def _require_python(self) -> None:
        run = run_script(self._words, _SURVEY, START_SECONDS, self._variables)
        if not (version := run.output.partition(_VERSION)[2].partition("\n")[0].strip()):
            raise self.lost(run.obstacle)
        if tuple(map(int, version.split("."))) < (3, 11):
            raise self.lost(f"it has Python {version}, and needs 3.11 or later")

    def _script(self, call: str) -> str:
        ours = f"import sys\nsys.path[:] = {sys.path!r}\n"
        finding = _UNPACK.format(package=_package()) if self.command else ours
        return finding + _START.format(variables=self._variables, call=call)

    def _wait_for_server(self, server: Command) -> None:
        """It listens before it imports. On another host it cannot, or is out of reach."""
        end = time.monotonic() + START_SECONDS
        while server.process.poll() is None and time.monotonic() < end:
            with contextlib.suppress(OSError), Client(self._address):
                return
            if Path(self._address).exists():
                end = min(end, time.monotonic() + 5)
            time.sleep(_POLL_SECONDS)
        run, self._server = server.stop(), None
        if not self.command:
            raise self.lost(run.obstacle)


@functools.cache
def own_build(modules: tuple[str, ...], hash_seed: int) -> Build:
    """This Python's build, with those modules imported. It lasts as long as this process."""
    build = Build("", importing(modules), hash_seed)
    atexit.register(build.__exit__)
    return build


@functools.cache
def _package() -> bytes:
    root, archive = Path(__file__).parents[1], io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        for path in root.rglob("*.py"):
            files.writestr(f"fusecheck/{path.relative_to(root)}", path.read_bytes())
    return base64.b64encode(archive.getvalue())
