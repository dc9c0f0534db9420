"""The set-up's decisions: whether to keep .venv, and which Python and torch go in it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from setup_survey import Python

OLDEST_PYTHON = (3, 11)
OLDEST_TORCH = (2, 10)
PINNED_TORCH = "2.13.0"
# What the wheel in the nvfuser extra is built for.
NVFUSER_PYTHON = (3, 12)
NVFUSER_TORCH = "2.10.0"
_NO_WHEEL = re.compile(r"No matching distribution found for (nvfuser|torch)|wheel[-_]stub")


class SetupError(Exception):
    """Something that the user has to mend. The message says how."""


@dataclass(frozen=True)
class Plan:
    python: Python
    torch: str
    installs_nvfuser: bool = False
    # The torch is that of `python`, and so is not downloaded.
    keeps_torch: bool = False
    why_not_nvfuser: str = ""


def machine_obstacle(has_gpu: bool, system: str, processor: str) -> str:
    """Why no Python here could run nvFuser. Empty if one could."""
    if not has_gpu:
        return "nvidia-smi finds no NVIDIA GPU"
    if (system, processor) != ("Linux", "x86_64"):
        return f"its wheels are for Linux on x86_64, and this is {system} on {processor}"
    return ""


def lacks_wheel(pip_output: str) -> bool:
    return bool(_NO_WHEEL.search(pip_output))


def keeps_venv(venv: Python | None, ours: bool, asked: Python | None) -> bool:
    """Whether to install into the .venv that is there, which is None if it does not run.

    Only a .venv that the set-up made is ever made anew, and not once it works and has torch.
    """
    if asked and asked.version < OLDEST_PYTHON:
        raise _too_old(asked)
    if venv is None or not venv.in_venv:
        if ours:
            return False
        raise SetupError(".venv is not a working virtual environment. Move or remove it.")
    if ours and not venv.torch:
        return False
    if venv.version < OLDEST_PYTHON:
        raise SetupError(f"fusecheck needs Python 3.11 or later, not {venv}. Remove .venv.")
    if asked and (asked.home, asked.version) != (venv.home, venv.version):
        raise SetupError(f".venv was not made with {asked}. Remove .venv, or leave PYTHON unset.")
    if venv.torch and not _has_usable_torch(venv):
        raise SetupError(
            f"fusecheck needs torch 2.10 or later, and .venv has {venv.torch}. "
            "Upgrade it, or remove .venv."
        )
    return True


def plan_kept_venv(venv: Python, obstacle: str) -> Plan:
    if not obstacle and not venv.has_nvfuser:
        if venv.version != NVFUSER_PYTHON:
            obstacle = f"its wheel needs Python 3.12, not {venv}; remove .venv to start afresh"
        elif venv.torch in (None, NVFUSER_TORCH, f"{NVFUSER_TORCH}+cu128"):
            return Plan(venv, NVFUSER_TORCH, installs_nvfuser=True, keeps_torch=bool(venv.torch))
        else:
            obstacle = (
                f"its wheel needs torch {NVFUSER_TORCH}, and .venv has {venv.torch}; "
                "remove .venv to start afresh"
            )
    torch = venv.torch or PINNED_TORCH
    return Plan(venv, torch, keeps_torch=bool(venv.torch), why_not_nvfuser=obstacle)


def plan_new_venv(pythons: list[Python], obstacle: str) -> Plan:
    """`pythons` is in order of preference."""
    recent = [python for python in pythons if python.version >= OLDEST_PYTHON]
    if not recent:
        raise _too_old(pythons[0])
    usable = [python for python in recent if python.makes_venvs]
    if not usable:
        raise SetupError(f"{_no_venv_module(recent[0])}.")
    # A venv can see the packages of an installation, but not those of another venv.
    lenders = [python for python in usable if not python.in_venv and _has_usable_torch(python)]
    if not obstacle:
        for python in lenders:
            if python.has_nvfuser:
                return Plan(python, str(python.torch), keeps_torch=True)
        for python in usable:
            if python.version == NVFUSER_PYTHON:
                return Plan(python, NVFUSER_TORCH, installs_nvfuser=True)
        obstacle = next(
            (_no_venv_module(python) for python in recent if python.version == NVFUSER_PYTHON),
            f"its wheel needs Python 3.12, not {usable[0]}",
        )
    if usable[0] in lenders:
        return Plan(usable[0], str(usable[0].torch), keeps_torch=True, why_not_nvfuser=obstacle)
    return Plan(usable[0], PINNED_TORCH, why_not_nvfuser=obstacle)


def _has_usable_torch(python: Python) -> bool:
    return tuple(map(int, re.findall(r"\d+", python.torch or "")[:2])) >= OLDEST_TORCH


def _too_old(python: Python) -> SetupError:
    return SetupError(
        f"fusecheck needs Python 3.11 or later, not {python}. "
        "Install one, and name it if need be: make PYTHON=python3.12"
    )


def _no_venv_module(python: Python) -> str:
    package = f"python{python.version[0]}.{python.version[1]}-venv"
    return f"{python} lacks the venv or ensurepip module (on Debian and Ubuntu, install {package})"
