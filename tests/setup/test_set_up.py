"""The set-up on a real folder, with the Pythons and pip played by a fake."""

from dataclasses import replace

import pytest
import set_up
from setup_plan import SetupError
from setup_survey import Python

PYTHONS = [Python("python3.11", (3, 11)), Python("python3.12", (3, 12))]


class FakeVenv(set_up.Venv):
    def __init__(self, root):
        super().__init__(root)
        self.contents = None
        self.installed = []
        self.failures = {}

    def _run(self, *command):
        if command[2] == "venv":
            base = next(python for python in PYTHONS if python.path == command[0])
            self.contents = replace(base, path=self.python, in_venv=True)
            return
        if failure := self.failures.get(command[-1]):
            raise failure
        self.installed.append(command[-1])
        self.contents = replace(self.contents, torch="2.13.0")
        (self.path / "bin").mkdir(exist_ok=True)
        for tool in ("pytest", "ruff", "mypy", "lint-imports"):
            (self.path / "bin" / tool).touch()


@pytest.fixture
def venv(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text("first")
    fake = FakeVenv(tmp_path)
    monkeypatch.setattr(set_up, "probe", lambda path: fake.contents)
    monkeypatch.setattr(set_up, "find_pythons", lambda: PYTHONS)
    monkeypatch.setattr(set_up, "has_nvidia_gpu", lambda: False)
    return fake


def test_it_installs_again_only_when_the_project_changes(venv):
    set_up.set_up(venv, None)
    set_up.set_up(venv, None)
    assert venv.installed == ["torch==2.13.0", ".[dev]"]
    (venv.root / "pyproject.toml").write_text("second")
    set_up.set_up(venv, None)
    assert venv.installed == ["torch==2.13.0", ".[dev]", ".[dev]"]


@pytest.mark.parametrize("step", ["torch==2.13.0", ".[dev]"])
def test_it_recovers_from_a_failed_install(venv, step):
    venv.failures[step] = SetupError("the disk is full")
    with pytest.raises(SetupError):
        set_up.set_up(venv, None)
    venv.failures.clear()
    set_up.set_up(venv, None)
    assert venv.installed == ["torch==2.13.0", ".[dev]"]


def test_it_falls_back_when_nvfuser_has_no_wheel(venv, monkeypatch, capsys):
    monkeypatch.setattr(set_up, "machine_obstacle", lambda *machine: "")
    venv.failures[".[nvfuser,dev]"] = set_up.MissingWheel()
    set_up.set_up(venv, None)
    assert venv.installed == ["torch==2.13.0", ".[dev]"]
    assert venv.contents.version == (3, 11)
    assert "not installing nvFuser: pip finds no wheel" in capsys.readouterr().out


def test_it_leaves_a_broken_venv_of_the_user_alone(venv):
    venv.path.mkdir()
    (venv.path / "notes").write_text("mine")
    with pytest.raises(SetupError, match="Move or remove it"):
        set_up.set_up(venv, None)
    assert [path.name for path in venv.path.iterdir()] == ["notes"]


def test_it_starts_afresh_in_a_checkout_that_was_moved(venv, tmp_path_factory):
    set_up.set_up(venv, None)
    moved = FakeVenv(venv.root.rename(tmp_path_factory.mktemp("elsewhere") / "checkout"))
    set_up.set_up(moved, None)
    assert moved.installed == ["torch==2.13.0", ".[dev]"]
