"""A copy of the running Python environment that no later change to it, or to a source, can touch.

Each folder keeps its absolute path below the copy's root, so that relative links and library
paths still hold. Only the interpreter and its standard library are not copied.
"""

import importlib.metadata
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import unquote, urlparse

# Gives the files that a Python has loaded once it has imported a module, that module's first.
_LOADED = """\
import importlib, json, sys
module = importlib.import_module(sys.argv[1])
files = [getattr(each, "__dict__", {}).get("__file__") for each in [module, *sys.modules.values()]]
with open("/proc/self/maps", errors="surrogateescape") as maps:
    files += [line.split(None, 5)[-1].strip() for line in maps]
print("\\n" + json.dumps([file for file in files if isinstance(file, str) and file[:1] == "/"]))
"""


class NightError(Exception):
    """The night cannot give a verdict. The message names the cause and the fix."""


def _within(path: Path, folders: Collection[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _editable_sources(shared: Collection[Path]) -> Iterator[Path]:
    for distribution in importlib.metadata.distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        site = Path(str(distribution.locate_file(""))).resolve()
        if origin.get("dir_info", {}).get("editable") and not _within(site, shared):
            yield Path(unquote(urlparse(origin["url"]).path))


def _search_path() -> list[Path]:
    """Where this Python finds packages, besides its standard library and this script's folder."""
    bare = [sys.executable, "-I", "-S", "-c", "import json, sys; print(json.dumps(sys.path))"]
    own = {*json.loads(subprocess.check_output(bare)), str(Path(__file__).resolve().parent)}
    return [Path(entry).absolute() for entry in sys.path if entry not in own]


class BuildCopy:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.python = folder / "python"

    def make(self, module: str, shared: Collection[Path], left_out: Collection[Path]) -> None:
        """`shared` folders are used where they are. Raises NightError unless `module` is copied."""
        if sys.prefix == sys.base_prefix:
            raise NightError("run this with the Python of a venv that has the build installed.")
        prefix, search_path = Path(sys.prefix), [p for p in _search_path() if p.exists()]
        given = {prefix, *search_path, *filter(Path.exists, _editable_sources(shared))}
        # A folder may go by a linked name as well as by its own.
        self._names = {p for p in given if not _within(p.resolve(), shared)}
        self._originals = {path.resolve() for path in self._names}
        self._shared, self._left_out = shared, left_out
        if not self._has(prefix.resolve()):
            raise NightError(f"{prefix} holds the build, so it cannot be shared.")
        for original in self._originals:
            if not _within(original, self._originals - {original}):
                self._copy(original, self._mirror(original))
        self._redirect(prefix, search_path)
        self._require_whole(module)

    def _mirror(self, path: Path) -> Path:
        real = path.resolve()
        return self.folder / "root" / real.relative_to("/") if self._has(real) else path

    def _has(self, path: Path) -> bool:
        return _within(path, self._originals) and not _within(path, self._shared)

    def _copy(self, source: Path, target: Path) -> None:
        real = source.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        is_kept_link = self._has(real) or real == Path(sys.executable).resolve()
        if _within(real, self._shared) or (source.is_symlink() and is_kept_link):
            target.symlink_to(self._mirror(real))
        elif source.is_file():
            shutil.copy2(source, target)
        elif source.is_dir():
            target.mkdir(exist_ok=True)
            for child in source.iterdir():
                if child.name != ".git" and child.resolve() not in self._left_out:
                    self._copy(child, target / child.name)

    def _redirect(self, prefix: Path, search_path: list[Path]) -> None:
        """Make the copy look in its own folders, as editable installs name theirs in full."""
        names = sorted(map(str, self._names | self._originals), key=len, reverse=True)
        original = re.compile(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, names))})(?![\w.-])")
        for site in {self._mirror(path) for path in search_path if self._has(path.resolve())}:
            for hook in [*site.glob("*.pth"), *site.glob("*editable*.py")]:
                text = os.fsdecode(hook.read_bytes())
                text = original.sub(lambda match: str(self._mirror(Path(match[0]))), text)
                hook.unlink()  # It may be a link to a shared file.
                hook.write_bytes(os.fsencode(text))
        venv, entries = self._mirror(prefix), [str(self._mirror(path)) for path in search_path]
        settings = (venv / "pyvenv.cfg").read_text()
        (venv / "pyvenv.cfg").write_text(settings.replace("packages = true", "packages = false"))
        # The same folders in the same order, whatever PYTHONPATH is on a later night.
        start = self.folder / "start"
        start.mkdir()
        (start / "sitecustomize.py").write_text(
            f"import site, sys\n\nentries = {entries!r}\n"
            "for entry in entries:\n"
            "    if entry not in sys.path:\n        site.addsitedir(entry)\n"
            "sys.path[:] = [entry for entry in sys.path if entry not in entries] + entries\n",
            encoding="utf-8",
        )
        python = venv / "bin" / Path(sys.executable).name
        command = shlex.join(["env", f"PYTHONPATH={start}", str(python)])
        self.python.write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
        self.python.chmod(0o755)

    def _require_whole(self, module: str) -> None:
        command = [str(self.python), "-c", _LOADED, module]
        ended = subprocess.run(command, cwd=self.folder, capture_output=True, errors="replace")
        if ended.returncode:
            raise NightError(
                f"the copy of the build cannot import {module}. Install that with pip.\n"
                + ended.stderr[-2000:]
            )
        loaded = [Path(file).resolve() for file in json.loads(ended.stdout.splitlines()[-1])]
        theirs = [file for file in loaded if not file.is_relative_to(self.folder)]
        if stray := [file for file in theirs if self._has(file) or file == loaded[0]]:
            raise NightError(
                f"the copy of the build still loads {stray[0]}, so it would change along with "
                "that. Install the build from a wheel, into a folder that is not shared."
            )
