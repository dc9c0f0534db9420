"""A user's file as `check` reads it, and the jobs that run its code in the child process."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from fusecheck.backends import driver_named
from fusecheck.backends.base import Driver, Language
from fusecheck.backends.inductor.script_settings import switch_for
from fusecheck.check.as_written import eager_run, judge_as_written
from fusecheck.eager.observe import options_for
from fusecheck.eager.trace import largest_value, trace
from fusecheck.eager.tracing.inputs import Untraceable
from fusecheck.eager.user_file import Site
from fusecheck.errors import InvalidCase, UsageError
from fusecheck.execution.child import ChildLost
from fusecheck.execution.executor import Executor, Target
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Verdict
from fusecheck.ops.validation import MAX_ELEMENTS
from fusecheck.readers.nvfuser.script import is_nvfuser_script, read_nvfuser_script
from fusecheck.readers.pytorch.as_written import EagerRun
from fusecheck.readers.pytorch.case import Traced, other_traces, traced
from fusecheck.readers.pytorch.census import INDUCTOR_CONFIG
from fusecheck.readers.pytorch.module import user_file

_SAME_RANDOM = "it draws random numbers, and is expected to draw eager's."
_RANDOM = (
    "it draws random numbers, so its results are compared under {}, which promises eager's. With "
    "the compiler's own generator, which is the default, it is only checked that it runs."
)
_UNBUILT = "its AOTInductor package, which only --backend aoti builds"


@dataclass(frozen=True)
class Submission:
    filename: str
    traced: Traced = field(default_factory=Traced)
    # The text of a PyTorch file, or an nvFuser script's own definition.
    text: str = ""
    definition: str = ""
    # Why there is no case.
    untraceable: str = ""
    notes: tuple[str, ...] = ()
    # The backend's settings that a script makes: those that are switches of ours, those that a
    # case can hold as NAME=VALUE, and the names of the rest.
    settings: tuple[tuple[str, bool], ...] = ()
    switches: tuple[str, ...] = ()
    other_settings: tuple[str, ...] = ()
    # Whether it draws random numbers.
    draws: bool = False
    # By call, how its inputs break the contract of a package that it has built.
    departures: dict[int, str] = field(default_factory=dict)
    # What to tell the user if an exception that eager lets out is no matter of the compiler's.
    mistake: str = ""
    # What no check of the file can compare.
    missed: tuple[str, ...] = ()
    unbuilt: tuple[str, ...] = ()
    has_gradients: bool = False

    @property
    def language(self) -> Language | None:
        return "pytorch" if self.text else "nvfuser" if self.definition else None


def require_runnable(case: Case, filename: str) -> None:
    """Works out every value's shape without allocating it."""
    for one in (*case.history, case):
        for call in {call.args: call for call in one.calls}.values():
            try:
                largest = largest_value(trace(one.program, call, shapes_only=True))
            except InvalidCase as problem:
                raise UsageError(f"{filename}: eager refuses this case: {problem}") from None
            if largest > MAX_ELEMENTS:
                raise UsageError(
                    f"{filename}: a value has {largest} elements, over the limit of "
                    f"{MAX_ELEMENTS}. Make the sizes smaller."
                )


def read_submission(executor: Executor, text: str, filename: str) -> Submission:
    """Read the file in the child, since it is code."""
    try:
        submission: Submission = executor.ask(_read, text, filename, executor.target)
    except ChildLost as lost:
        what = "did not finish in time" if lost.timed_out else "killed the process"
        raise UsageError(
            f"{filename} {what} in eager PyTorch. Mend it, or raise --timeout."
        ) from None
    # What the file has configured must not hold for cases, whose repros would lack it.
    executor.restart()
    if submission.mistake and not _is_worth_checking(executor, submission):
        raise UsageError(submission.mistake)
    return submission


def _is_worth_checking(executor: Executor, submission: Submission) -> bool:
    """Though eager raises on the CPU, the compiled function may not, or it may need the GPU."""
    target, verdict = executor.target, Verdict("invalid")
    if executor.driver.language == "pytorch":
        with contextlib.suppress(UsageError):
            file = (submission.text, submission.filename, target.backend, target.device)
            verdict = executor.result_of(judge_as_written, *file, {}).verdict
        executor.restart()
    return verdict.status == "passed" or any(failure.value for failure in verdict.failures)


def _read(text: str, filename: str, target: Target) -> Submission:
    if is_nvfuser_script(text):
        script = read_nvfuser_script(text, filename)
        found = Traced((script.case,))
        return Submission(filename, found, definition=script.definition, notes=script.notes)
    driver = driver_named(target.backend)
    eager = eager_run(user_file(text, filename, "cpu"), driver)
    packages = any("program" in site.options for site in eager.sites)
    submission = Submission(
        filename,
        text=text,
        notes=tuple(_notes(eager, driver)),
        draws=eager.draws,
        departures=eager.departures if driver.exports else {},
        mistake=str(eager.mistake or ""),
        missed=tuple(eager.missed),
        unbuilt=(_UNBUILT,) * (packages and not driver.exports),
        has_gradients=eager.has_gradients,
    )
    submission = _with_settings(submission, eager, driver)
    try:
        decomposes = driver.language != "pytorch"
        return replace(submission, traced=traced(eager, target.device, decomposes))
    except Untraceable as reason:
        return replace(submission, untraceable=str(reason))


def _notes(eager: EagerRun, driver: Driver) -> Iterator[str]:
    sites = [site for site in eager.sites if "program" not in site.options]
    given = {name for site in sites for name in site.options} - {"backend"}
    used = {name for site in sites for name in options_for(site, driver.name, {})}
    if ignored := given - used - ({"mode", "options"} if driver.exports else set()):
        yield f"{driver.name} does not take {', '.join(sorted(ignored))}."
    if eager.draws:
        settings = ", ".join(f"{k}={v}" for k, v in (driver.random_settings or {}).items())
        yield _RANDOM.format(settings) if settings else _SAME_RANDOM


def _with_settings(submission: Submission, eager: EagerRun, driver: Driver) -> Submission:
    """Those that it hands to its compiler, and those that it makes in torch's config modules."""
    has_inductor = driver.name in ("inductor", "aoti")
    settings = {
        name if module == INDUCTOR_CONFIG else f"{module}.{name}": value
        for (module, name), value in eager.census.settings.items()
        if has_inductor or module != INDUCTOR_CONFIG
    }
    for site in eager.sites:
        settings |= _given_settings(site, driver.name)
    ours = settings.keys() & {switch.option for switch in driver.vocabulary().switches}
    rest = {
        name: switch_for(name, settings[name]) if has_inductor else None
        for name in sorted(settings.keys() - ours)
    }
    return replace(
        submission,
        settings=tuple((name, bool(settings[name])) for name in sorted(ours)),
        switches=tuple(filter(None, rest.values())),
        other_settings=tuple(name for name, switch in rest.items() if not switch),
    )


def _given_settings(site: Site, backend: str) -> dict[str, Any]:
    options = options_for(site, backend, {})
    if backend != "inductor":
        return options if backend == "thunder" else dict(options.get("inductor_configs", {}))
    of_mode = torch._inductor.list_mode_options(options.get("mode") or "default")
    return of_mode | (options.get("options") or {})


def traces_of_call(text: str, filename: str, target: Target, call: int) -> list[Case]:
    file, driver = user_file(text, filename, "cpu"), driver_named(target.backend)
    return other_traces(eager_run(file, driver), target.device, call)
