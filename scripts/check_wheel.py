"""Build the wheel, check that it is whole, and use it outside the checkout as a user would.

Run it with .venv's Python, which lends torch and the other dependencies.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = {"harness": "fusecheck", "strategies": "fusecheck/strategies"}
LIBRARY_EXAMPLE = """\
from hypothesis import given
from fusecheck import assert_matches_eager
from fusecheck.strategies import cases

def my_compiler(f):
    return f

@given(cases(max_ops=6))
def test_my_compiler(case):
    assert_matches_eager(case, backend=my_compiler)
"""


def run(folder: Path, *command: str | Path) -> None:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTHONPATH", "PYTEST_", "PYTORCH_TEST_", "GITHUB_"))
    }
    # With CI set, Hypothesis draws the same examples each time and sets no deadline.
    if subprocess.run(command, cwd=folder, env=inherited | {"CI": "true"}).returncode:
        sys.exit(f"wheel check: this failed: {' '.join(map(str, command))}")


def build_wheel(scratch: Path) -> Path:
    """By way of an sdist, from a copy, since a stale build/ or egg-info could fill a gap."""
    source = scratch / "source"
    for folder in PACKAGES:
        # Tests that run meanwhile may be writing the bytecode.
        shutil.copytree(ROOT / folder, source / folder, ignore=lambda *_: ["__pycache__"])
    for file in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(file, source)
    run(scratch, sys.executable, "-m", "build", "--quiet", "--outdir", "dist", source)
    (wheel,) = scratch.glob("dist/*.whl")
    return wheel


def missing_files(root: Path, shipped: set[str]) -> list[str]:
    """Every file in the source folders has to ship: code, templates and data alike."""
    wanted = {
        f"{package}/{file.relative_to(root / folder).as_posix()}"
        for folder, package in PACKAGES.items()
        for file in (root / folder).rglob("*")
        if file.is_file()
        and not any(part.startswith((".", "__pycache__")) for part in file.relative_to(root).parts)
    }
    return sorted(wanted - shipped)


def install(requirement: str, scratch: Path) -> Path:
    """Into a new environment, whose folder of commands is returned."""
    prefix = scratch / "environment"
    venv.create(prefix, symlinks=True)
    python = prefix / "bin" / "python"
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(prefix)}))
    # Python reads no .pth files in a folder added this way, so the editable install stays out.
    (packages / "dependencies.pth").write_text("\n".join(sys.path[1:]) + "\n")
    absent = "import importlib.util as u; assert not u.find_spec('fusecheck'), 'already importable'"
    run(scratch, python, "-c", absent)
    options = ("--quiet", "--disable-pip-version-check", "--no-deps", "--ignore-installed")
    run(scratch, python, "-m", "pip", "install", *options, requirement)
    return python.parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requirement", nargs="?", help="to install in its place, such as a git URL")
    requirement = parser.parse_args().requirement
    with tempfile.TemporaryDirectory(prefix="fusecheck wheel ") as name:
        scratch = Path(name)
        if not requirement:
            requirement = str(build_wheel(scratch))
            with zipfile.ZipFile(requirement) as wheel:
                missing = missing_files(ROOT, set(wheel.namelist()))
            if missing:
                sys.exit(f"wheel check: pyproject.toml leaves out {', '.join(missing)}")
        commands = install(requirement, scratch)
        project = scratch / "project"
        project.mkdir()
        campaign = ("--backend", "aot_eager", "--programs", "5", "--workers", "1")
        run(project, commands / "fusecheck", "run", *campaign)
        (project / "test_my_compiler.py").write_text(LIBRARY_EXAMPLE)
        run(project, commands / "python", "-m", "pytest", "-q")
    print("wheel check: passed")


if __name__ == "__main__":
    main()
