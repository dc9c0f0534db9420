"""The nightly script, on a toy compiler in a venv that borrows torch and fusecheck."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GOOD = "def compiler(f):\n    return f\n"
BAD = "def compiler(f):\n    raise RuntimeError('regressed')\n"
PROJECT = """\
[project]
name = "{0}"
version = "1"
[tool.setuptools]
{1}
"""
# Stands in for the campaign where only its exit status and its options matter.
NO_CAMPAIGN = """\
def pytest_addoption(parser):
    for name in ("backend", "baseline", "history", "fail-on", "out"):
        parser.addoption(f"--fuzz-{name}")
"""
PASSES, FAILS = "def test_it(): pass\n", "def test_it(): assert False\n"


class Runner:
    def __init__(self, folder, environment):
        self.folder, self.state = folder, folder / "the state"
        self.environment = environment | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        venv.create(folder / "venv", symlinks=True)
        self.python = folder / "venv/bin/python"
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"}))
        self.shared = [ROOT] + [entry for entry in sys.path if Path(entry).is_absolute()]
        borrowed = [entry for entry in sys.path if entry.endswith("-packages")]
        self.write(
            {self.site / "borrowed.pth": f"import site; [*map(site.addsitedir, {borrowed})]\n"}
        )
        self.write({"work/conftest.py": NO_CAMPAIGN, "work/tests/fuzz/test_campaign.py": PASSES})
        self.write({"work/tests/regressions/test_saved.py": PASSES})

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def run(self, *command):
        how = {"cwd": self.folder / "work", "env": self.environment, "text": True}
        ended = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **how)
        return ended.returncode, ended.stdout

    def wheel(self, name, text):
        """Always at one path, and with one version."""
        path, info = self.folder / f"{name}-1-py3-none-any.whl", f"{name}-1.dist-info"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{name}.py", text)
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
        return path

    def install(self, *what):
        offline = ("--no-index", "--no-deps", "--no-build-isolation", "--force-reinstall")
        status, output = self.run(self.python, "-m", "pip", "install", *offline, *what)
        assert status == 0, output

    def night(self, *more, backend="toy:compiler", campaign=""):
        self.out = self.folder / f"night{len([*self.folder.glob('night*')])}"
        return self.run(
            *(self.python, ROOT / "scripts/nightly.py", "--backend", backend),
            *("--state", self.state, "--out", self.out, *more),
            *(f"--share={folder}" for folder in self.shared),
            *(f"--campaign-options={campaign}", "--case-options=--noconftest"),
        )

    def on_baseline(self, code):
        return self.run(self.state / "last-good/python", "-c", code)[1].strip()

    @property
    def builds(self):
        """The last good one, which must be the only one."""
        (only,) = (self.state / "builds").iterdir()
        assert (self.state / "last-good").resolve() == only.resolve()
        return only


@pytest.fixture
def runner(shell):
    return Runner(shell.folder, shell.environment)


@pytest.mark.lengthy
def test_four_nights_good_regressed_state_lost_and_fixed(runner):
    campaign_test = (ROOT / "tests/fuzz/test_campaign.py").read_text()
    runner.write({"work/tests/fuzz/test_campaign.py": campaign_test})
    runner.write({"work/conftest.py": 'pytest_plugins = ["xdist", "fusecheck.plugin"]\n'})

    def night(*more):
        return runner.night(*more, campaign="--fuzz-programs=2 --fuzz-known=none")

    def summary():
        return json.loads((runner.out / "run/summary.json").read_text())

    runner.install(runner.wheel("toy", GOOD))
    status, output = night("--first-night")
    assert status == 0, output
    first = runner.builds

    runner.install(runner.wheel("toy", BAD))
    status, output = night()
    assert (status, runner.builds) == (1, first), output
    assert {finding["change"] for finding in summary()["findings"]} == {"regression"}

    for lost in (runner.state, runner.state / "history", first):
        lost.rename(runner.folder / "aside")
        status, output = night()
        assert (status, "Restore the folder" in output, lost.exists()) == (2, True, False)
        (runner.folder / "aside").rename(lost)

    runner.install(runner.wheel("toy", f"{GOOD}FIXED = True\n"))
    status, output = night()
    assert (status, len(summary()["fixed"]) > 0) == (0, True), output
    assert (runner.builds != first, runner.on_baseline("import toy; print(toy.FIXED)")) == (
        True,
        "True",
    )


def test_no_later_change_reaches_the_copy_however_the_build_was_installed(runner):
    # An editable install is a folder on the path or an import hook, by its layout.
    layouts = {
        "source": "",
        "folder": "",
        "hook": 'package-dir = {hook = "lib"}\npackages = ["hook"]',
    }
    files = ["source/src/source.py", "folder/src/folder.py", "hook/lib/__init__.py"]
    files += ["on_path/on_path.py", "elsewhere/linked.py"]
    runner.write(
        {f"{name}/pyproject.toml": PROJECT.format(name, how) for name, how in layouts.items()}
    )
    runner.write(dict.fromkeys(files, "NIGHT = 1\n"))
    (runner.site / "linked.py").symlink_to(runner.folder / "elsewhere/linked.py")
    runner.environment["PYTHONPATH"] += f"{os.pathsep}{runner.folder / 'on_path'}"
    runner.install(runner.wheel("wheeled", "NIGHT = 1\n"), "../source", "-e../folder", "-e../hook")
    status, output = runner.night("--first-night", backend="hook:compiler")
    assert status == 0, output

    names = ["wheeled", *layouts, "on_path", "linked"]
    nights = f"print(*(__import__(name).NIGHT for name in {names}))"
    runner.write(
        dict.fromkeys(
            [*files, runner.site / "wheeled.py", runner.site / "source.py"], "NIGHT = 22\n"
        )
    )
    assert runner.run(runner.python, "-c", nights)[1].split() == ["22"] * len(names)
    assert runner.on_baseline(nights).split() == ["1"] * len(names)
    for name in ("venv", *layouts):
        shutil.rmtree(runner.folder / name)
    assert runner.on_baseline(nights).split() == ["1"] * len(names)


def test_a_build_is_promoted_only_once_all_is_green(runner):
    runner.write({runner.site / "toy.py": GOOD, runner.state / "history/nights": "some"})
    assert runner.night("--first-night")[0] == 0
    first = runner.builds
    # A first night that is asked for by mistake keeps what there is.
    runner.write({"work/tests/regressions/test_saved.py": FAILS})
    assert (runner.night("--first-night")[0], runner.builds) == (1, first)
    cancels = "import os, time\ndef test_it():\n    os.kill(os.getppid(), 15)\n    time.sleep(60)\n"
    runner.write({"work/tests/regressions/test_saved.py": cancels})
    assert (runner.night()[0], runner.builds) == (2, first)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import sys\nsys.path.append({!r})\nimport part\n", "still loads"),
        ("import absent\n", "cannot import toy"),
    ],
)
def test_a_copy_that_is_not_whole_is_an_error(runner, text, message):
    inner = runner.site / "inner"
    runner.write({runner.site / "toy.py": text.format(str(inner)), inner / "part.py": ""})
    status, output = runner.night("--first-night")
    assert (status, message in output, [*(runner.state / "builds").iterdir()]) == (2, True, [])
