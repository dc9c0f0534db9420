"""Make .venv and install fusecheck in it, with nvFuser where that can run.

It needs only the standard library, and runs on Python 3.8 or later.
"""

from __future__ import annotations

import argparse
import hashlib
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from setup_plan import (
    Plan,
    SetupError,
    keeps_venv,
    lacks_wheel,
    machine_obstacle,
    plan_kept_venv,
    plan_new_venv,
)
from setup_survey import Python, find_pythons, has_nvidia_gpu, output_of, probe

_TOOLS = {"pytest": "pytest", "ruff": "ruff", "mypy": "mypy", "lint-imports": "import-linter"}


class MissingWheel(SetupError):
    """pip has no torch or nvFuser to offer for this Python and machine."""


class Venv:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.path = root / ".venv"
        self.python = str(self.path / "bin" / "python")
        # Written first, so that a half-made .venv is known to be ours. It names the checkout.
        self._marker = self.path / "made-by-fusecheck"
        # Written last. It holds a digest of what was installed.
        self._stamp = self.path / "fusecheck-installed"

    def is_ours(self) -> bool:
        return self._marker.is_file() and not self.path.is_symlink()

    def is_vacant(self) -> bool:
        if self.path.is_symlink() or self.path.is_file():
            return False
        return not self.path.exists() or not any(self.path.iterdir())

    def probe(self) -> Python | None:
        # A venv's commands hold its absolute path, so moving the checkout breaks them.
        moved = self.is_ours() and self._marker.read_bytes() != bytes(self.root)
        return None if moved else probe(self.python)

    def is_current(self) -> bool:
        return self._stamp.is_file() and self._stamp.read_text() == self._digest()

    def _digest(self) -> str:
        project = (self.root / "pyproject.toml").read_bytes()
        return hashlib.sha256(bytes(self.root) + project).hexdigest()

    def create(self, plan: Plan) -> None:
        say(f"making .venv with {plan.python}")
        self.path.mkdir(exist_ok=True)
        # The marker stays, in case this too is cut short.
        for entry in set(self.path.iterdir()) - {self._marker}:
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        self._marker.write_bytes(bytes(self.root))
        sharing = ["--system-site-packages"] if plan.keeps_torch else []
        self._run(plan.python.path, "-m", "venv", *sharing, str(self.path))

    def install(self, plan: Plan) -> None:
        self._stamp.unlink(missing_ok=True)
        if plan.python.path == self.python and not plan.python.has_pip:
            self._run(self.python, "-m", "ensurepip")
        if plan.keeps_torch:
            say(f"keeping torch {plan.torch}")
        elif not plan.installs_nvfuser:
            # First, or pip would meet fusecheck's open range with the newest torch.
            self._pip_install(f"torch=={plan.torch}")
        self._pip_install("-e", ".[nvfuser,dev]" if plan.installs_nvfuser else ".[dev]")
        self._install_missing_commands()
        self._stamp.write_text(self._digest())

    def _install_missing_commands(self) -> None:
        """A tool that pip found among the system's packages has no command in .venv/bin."""
        for command, package in _TOOLS.items():
            if not (self.path / "bin" / command).exists():
                query = f"from importlib.metadata import version; print(version({package!r}))"
                version = output_of(self.python, "-c", query)
                self._pip_install("--ignore-installed", "--no-deps", f"{package}=={version}")

    def _pip_install(self, *arguments: str) -> None:
        self._run(self.python, "-m", "pip", "install", "--disable-pip-version-check", *arguments)

    def _run(self, *command: str) -> None:
        lines = []
        with subprocess.Popen(
            command, cwd=self.root, stderr=subprocess.PIPE, text=True, errors="replace"
        ) as process:
            for line in process.stderr or ():
                sys.stderr.write(line)
                lines.append(line)
        if process.returncode:
            kind = MissingWheel if lacks_wheel("".join(lines)) else SetupError
            raise kind(f"`{' '.join(command[2:])}` failed; see above. It is safe to try again.")


def say(message: str) -> None:
    print(f"set-up: {message}", flush=True)


def set_up(venv: Venv, asked: Python | None, obstacle: str = "") -> None:
    """`obstacle` is a reason to go without nvFuser that an earlier attempt ran into."""
    present = venv.probe()
    keep = not venv.is_vacant() and keeps_venv(present, venv.is_ours(), asked)
    if keep and present and present.torch and venv.is_current():
        return
    obstacle = obstacle or machine_obstacle(has_nvidia_gpu(), platform.system(), platform.machine())
    if keep and present:
        plan = plan_kept_venv(present, obstacle)
    else:
        plan = plan_new_venv([asked] if asked else find_pythons(), obstacle)
        venv.create(plan)
    if plan.why_not_nvfuser:
        say(f"not installing nvFuser: {plan.why_not_nvfuser}.")
    try:
        venv.install(plan)
    except MissingWheel:
        if not plan.installs_nvfuser:
            raise
        set_up(venv, asked, "pip finds no wheel of it, or of its torch, for this machine")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--this-python", action="store_true", help="look for no other Python")
    asked = probe(sys.executable) if parser.parse_args().this_python else None
    try:
        set_up(Venv(Path(__file__).resolve().parent.parent), asked)
    except (SetupError, OSError) as error:
        print(f"set-up: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("set-up: interrupted. It is safe to try again.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
