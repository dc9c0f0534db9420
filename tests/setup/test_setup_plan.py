"""Which Python and torch the set-up chooses, and when it keeps a .venv."""

import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from setup_plan import (
    NVFUSER_TORCH,
    Plan,
    SetupError,
    keeps_venv,
    lacks_wheel,
    machine_obstacle,
    plan_kept_venv,
    plan_new_venv,
)
from setup_survey import Python

PY310, PY311, PY312 = (Python(f"python3.{n}", (3, n), f"/opt/3.{n}") for n in (10, 11, 12))
VENV = replace(PY312, path=".venv/bin/python", in_venv=True)
GPU = machine_obstacle(True, "Linux", "x86_64")
NO_GPU = machine_obstacle(False, "Linux", "x86_64")


def test_a_gpu_gets_nvfuser_on_python_312():
    assert plan_new_venv([PY311, PY312], GPU) == Plan(PY312, "2.10.0", installs_nvfuser=True)


@pytest.mark.parametrize(
    ("pythons", "obstacle", "reason"),
    [
        ([PY311, PY312], NO_GPU, "no NVIDIA GPU"),
        ([PY310, PY311], NO_GPU, "no NVIDIA GPU"),
        ([PY311, PY312], machine_obstacle(True, "Linux", "aarch64"), "aarch64"),
        ([PY311], GPU, "needs Python 3.12"),
        ([PY311, replace(PY312, makes_venvs=False)], GPU, "install python3.12-venv"),
    ],
)
def test_without_nvfuser_torch_is_pinned_and_the_reason_given(pythons, obstacle, reason):
    plan = plan_new_venv(pythons, obstacle)
    assert plan == Plan(PY311, "2.13.0", why_not_nvfuser=plan.why_not_nvfuser)
    assert reason in plan.why_not_nvfuser


@pytest.mark.parametrize(
    ("python", "torch"),
    [
        (replace(PY311, torch="2.11.0+cu130"), "2.11.0+cu130"),
        (replace(PY311, torch="2.10.0a0+git1234"), "2.10.0a0+git1234"),
        (replace(PY311, torch="2.9.1"), "2.13.0"),
        (replace(PY311, torch="2.11.0", in_venv=True), "2.13.0"),
    ],
)
def test_an_installation_lends_a_recent_torch(python, torch):
    plan = plan_new_venv([python], NO_GPU)
    assert (plan.torch, plan.keeps_torch) == (torch, torch == python.torch)


def test_an_installation_with_nvfuser_lends_it():
    container = replace(PY311, torch="2.11.0", has_nvfuser=True)
    assert plan_new_venv([PY312, container], GPU) == Plan(container, "2.11.0", keeps_torch=True)


@pytest.mark.parametrize(
    ("python", "message"),
    [(PY310, "3.11 or later, not Python 3.10"), (replace(PY311, makes_venvs=False), "3.11-venv")],
)
def test_an_unusable_python_is_an_error_with_the_fix(python, message):
    with pytest.raises(SetupError, match=message):
        plan_new_venv([python], NO_GPU)


@pytest.mark.parametrize(
    ("torch", "nvfuser"),
    [(None, True), ("2.10.0", True), ("2.10.0+cpu", False), ("2.13.0", False)],
)
def test_a_kept_venv_gets_nvfuser_only_if_that_leaves_its_torch_alone(torch, nvfuser):
    plan = plan_kept_venv(replace(VENV, torch=torch), GPU)
    assert (plan.installs_nvfuser, plan.keeps_torch) == (nvfuser, bool(torch))
    assert bool(plan.why_not_nvfuser) != nvfuser


def test_only_our_own_unfinished_venv_is_made_anew():
    assert not keeps_venv(None, ours=True, asked=None)
    assert not keeps_venv(VENV, ours=True, asked=None)
    assert keeps_venv(VENV, ours=False, asked=None)
    assert keeps_venv(replace(VENV, torch="2.11.0"), ours=True, asked=PY312)


@pytest.mark.parametrize(
    ("venv", "asked", "message"),
    [
        (None, None, "not a working virtual environment"),
        (PY312, None, "not a working virtual environment"),
        (replace(VENV, version=(3, 10)), None, "3.11 or later"),
        (replace(VENV, torch="2.9.1"), None, "has 2.9.1"),
        (VENV, PY310, "3.11 or later, not Python 3.10"),
        (VENV, PY311, "not made with Python 3.11"),
    ],
)
def test_an_unsuitable_venv_of_the_user_is_an_error(venv, asked, message):
    with pytest.raises(SetupError, match=message):
        keeps_venv(venv, ours=False, asked=asked)


def test_a_missing_wheel_is_told_from_other_failures():
    assert lacks_wheel("ERROR: No matching distribution found for nvfuser-cu128-torch210==0.2")
    assert not lacks_wheel("ERROR: No matching distribution found for setuptools>=68")
    assert not lacks_wheel("ERROR: [Errno 28] No space left on device")


def test_the_nvfuser_extra_pins_the_torch_that_the_plan_assumes():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert f"torch=={NVFUSER_TORCH}" in project["optional-dependencies"]["nvfuser"]
