"""What a compiler's process is asked to do. A baseline runs this too, so it needs only torch."""

import contextlib
import os
import platform
import random
import runpy
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fusecheck.backends import driver_named, usable_driver
from fusecheck.backends.base import Preview, Script
from fusecheck.backends.custom import import_user_module
from fusecheck.backends.dynamo import removed_cut_off_library
from fusecheck.errors import CANNOT_RUN
from fusecheck.execution import child
from fusecheck.execution.judge import judge
from fusecheck.execution.observer import OBSERVER
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Verdict
from fusecheck.ops import OPS
from fusecheck.ops.record import Op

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
    # Whether to record signal and generated code, and if so whether to leave that code unbuilt.
    observe: bool = False
    dry: bool = False


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    seconds: float = 0.0
    resident_bytes: int = 0
    signal: frozenset[str] = frozenset()
    code: str = ""


@dataclass(frozen=True)
class Description:
    """What a build says of itself."""

    # Its version and commit.
    name: str
    environment: dict[str, str]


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


def describe(backend: str, device: str) -> Description:
    """Raises UsageError if the backend cannot run here."""
    driver = usable_driver(backend, device)
    version = driver.version()
    facts = ({backend: version} if version else {}) | environment(device)
    return Description(driver.build(), facts)


def environment(device: str) -> dict[str, str]:
    facts = {
        "torch": str(torch.__version__),
        "torch commit": str(torch.version.git_version)[:10],
        "python": platform.python_version(),
    }
    if device == "cpu":
        return {**facts, "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"}
    return {**facts, "cuda": str(torch.version.cuda), "gpu": torch.cuda.get_device_name(0)}


def execute(request: Request) -> Result:
    result = _executed(request)
    return _executed(request) if removed_cut_off_library(result.verdict.traceback) else result


def _executed(request: Request) -> Result:
    driver, device = driver_named(request.backend), request.device
    for earlier in request.case.history:
        judge(earlier, driver, device, entering=lambda _: child.entering(0))
    how = {"repeats": request.repeats, "survey": request.survey, "script": request.script}
    case = replace(request.case, history=())
    run = partial(
        measured, judge, case, driver, device, **how, entering=child.entering, leaving=leaving
    )
    with driver.searching() if request.survey or request.observe else contextlib.nullcontext():
        if not request.observe:
            return run()
        with OBSERVER.watching() as reached, driver.generating(request.dry) as code:
            result = run()
    text = "\n".join(code)
    return replace(result, signal=frozenset(reached).union(driver.signal_in(text)), code=text)


def preview(backend: str, case: Case) -> Preview:
    driver = driver_named(backend)
    try:
        return driver.preview(case)
    except Exception as error:
        return Preview(failure=driver.identify(error)[0])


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
