"""What a compiler's process is asked to do. A baseline runs this too, so it needs only torch."""

import contextlib
import importlib.util
import os
import platform
import random
import runpy
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from fusecheck.backends import driver_named, usable_driver
from fusecheck.backends.base import Script
from fusecheck.backends.custom import import_user_module
from fusecheck.errors import CANNOT_RUN
from fusecheck.execution import child
from fusecheck.execution.judge import judge
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Verdict
from fusecheck.ops import OPS
from fusecheck.ops.record import Op

_CODE = (".py", ".so")
_kept: list[bytearray] = []


@dataclass(frozen=True)
class Request:
    """One case to judge, and how."""

    case: Case
    backend: str
    device: str
    # How often to make each call.
    repeats: int = 1
    # Whether to go on past mismatches, as for a batch.
    survey: bool = False
    # In place of the backend's own for this case.
    script: Script | None = None


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    seconds: float = 0.0
    resident_bytes: int = 0


@dataclass(frozen=True)
class Description:
    """What a build says of itself."""

    # Its version and commit.
    name: str
    environment: dict[str, str]
    # A checksum of each of the compiler's files, if those were asked for.
    files: dict[str, int]


def set_up(device: str, variables: Mapping[str, str], ops: Mapping[str, Op]) -> None:
    os.environ.update(variables)
    OPS.update(ops)
    # There is one child for each core already.
    torch.set_num_threads(1)
    if device != "cpu":
        torch.zeros(1, device=device).item()


def set_up_like_parent(
    device: str, variables: Mapping[str, str], folder: Path, path: list[str], imports: list[str]
) -> None:
    os.chdir(folder)
    sys.path[:] = path
    os.environ.update(variables)
    for name in imports:
        import_user_module(name)
    set_up(device, {}, {})


def describe(backend: str, device: str, with_files: bool) -> Description:
    """Raises UsageError if the backend cannot run here."""
    driver = usable_driver(backend, device)
    version = driver.version()
    files = compiler_files(driver.packages) if with_files else {}
    digests = {name: _digest(path) for name, path in files.items()}
    facts = ({backend: version} if version else {}) | environment(device)
    return Description(driver.build(), facts, digests)


def environment(device: str) -> dict[str, str]:
    facts = {
        "torch": str(torch.__version__),
        "torch commit": str(torch.version.git_version)[:10],
        "python": platform.python_version(),
    }
    if device == "cpu":
        return {**facts, "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"}
    return {**facts, "cuda": str(torch.version.cuda), "gpu": torch.cuda.get_device_name(0)}


def compiler_files(packages: Iterable[str]) -> dict[str, Path]:
    """The packages' sources and libraries, by their paths as imports would spell them."""
    files: dict[str, Path] = {}
    for spec in filter(None, map(importlib.util.find_spec, packages)):
        roots = [*map(Path, spec.submodule_search_locations or [spec.origin or ""])]
        for root in roots:
            # A build may be a tree of links into another.
            walked = os.walk(root, followlinks=True)
            paths = [Path(folder, name) for folder, _, names in walked for name in names] or [root]
            files |= {str(p.relative_to(root.parent)): p for p in paths if p.suffix in _CODE}
    return files


def _digest(path: Path) -> int:
    # Reading gigabytes of libraries would take longer than the rest of the start.
    return zlib.crc32(path.read_bytes()) if path.suffix == ".py" else path.stat().st_size


def execute(request: Request) -> Result:
    driver, device = driver_named(request.backend), request.device
    for earlier in request.case.history:
        judge(earlier, driver, device, entering=lambda _: child.entering(0))
    how = {"repeats": request.repeats, "survey": request.survey, "script": request.script}
    case = replace(request.case, history=())
    return measured(judge, case, driver, device, **how, entering=child.entering, leaving=leaving)


def measured(job: Callable[..., Verdict], *arguments: Any, **keywords: Any) -> Result:
    began = time.monotonic()
    verdict = job(*arguments, **keywords)
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return Result(verdict, time.monotonic() - began, pages * os.sysconf("SC_PAGE_SIZE"))


def leaving(call: int) -> None:
    """Tell the parent that this call has returned, and that no other is under way."""
    child.entering(mirrored(call))


def mirrored(call: int) -> int:
    """Maps a call to the number below NOT_IN_COMPILER that means "after that call", and back."""
    return child.NOT_IN_COMPILER - 1 - call


def scramble_heap() -> None:
    """Move later allocations. Forks share addresses, and some defects depend on those."""
    draw = random.SystemRandom()
    _kept.extend(bytearray(draw.randrange(600, 6000)) for _ in range(draw.randrange(500)))


def run_as_main(path: str) -> None:
    """End this process as `python PATH` would end."""
    scramble_heap()
    sys.argv, status = [path], 0
    try:
        try:
            runpy.run_path(path, run_name="__main__")
        except Exception as error:
            # A script that is itself broken shows no defect. A repro's own hook knows better.
            status = CANNOT_RUN if isinstance(error, ImportError | NameError | SyntaxError) else 1
            sys.excepthook(type(error), error, error.__traceback__)
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)
