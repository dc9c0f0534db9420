"""What the set-up has to work with: this machine's Pythons, and its GPU."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

_NAMES = ("python3.12", "python3.11", "python3.13", "python3.14")
_SELF_DESCRIPTION = """
import json, os, sys
from importlib import metadata, util

print(json.dumps({
    "version": sys.version_info[:2],
    "home": os.path.realpath(sys.base_prefix),
    "in_venv": sys.prefix != sys.base_prefix,
    "makes_venvs": all(map(util.find_spec, ["venv", "ensurepip"])),
    "has_pip": bool(util.find_spec("pip")),
    "torch": next((found.version for found in metadata.distributions(name="torch")), None),
    "has_nvfuser": bool(util.find_spec("nvfuser_direct")),
}))
"""


@dataclass(frozen=True)
class Python:
    path: str
    version: tuple[int, int]
    # The installation behind it, which a venv shares with the Python that made it.
    home: str = ""
    in_venv: bool = False
    makes_venvs: bool = True
    has_pip: bool = True
    torch: str | None = None
    has_nvfuser: bool = False

    def __str__(self) -> str:
        return f"Python {self.version[0]}.{self.version[1]} ({self.path})"


def output_of(*command: str) -> str:
    """Empty if the command is missing, fails or hangs."""
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=60
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""


def probe(path: str) -> Python | None:
    """None if it does not run, as with a pyenv shim for a version that is not selected."""
    try:
        facts = json.loads(output_of(path, "-I", "-c", _SELF_DESCRIPTION))
    except ValueError:
        return None
    return Python(path, tuple(facts.pop("version")), **facts)


def find_pythons() -> list[Python]:
    """The running one first, then those on PATH, then pyenv's."""
    paths = [sys.executable, *filter(None, map(shutil.which, _NAMES))]
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for name in _NAMES:
        paths += sorted(map(str, pyenv.glob(f"versions/3.*/bin/{name}")), reverse=True)
    return list(filter(None, map(probe, dict.fromkeys(paths))))


def has_nvidia_gpu() -> bool:
    return "GPU " in output_of("nvidia-smi", "--list-gpus")
