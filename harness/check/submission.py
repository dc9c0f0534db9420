"""A user's file as `check` reads it, and the jobs that run its code in the child process."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from fusecheck.backends import driver_named
from fusecheck.backends.base import Language
from fusecheck.eager.observe import options_for
from fusecheck.eager.trace import largest_value, trace
from fusecheck.eager.tracing.inputs import Untraceable
from fusecheck.eager.user_file import Site
from fusecheck.errors import InvalidCase, UsageError
from fusecheck.execution.child import ChildLost
from fusecheck.execution.executor import Executor, Target
from fusecheck.ir.case import Case
from fusecheck.ops.validation import MAX_ELEMENTS
from fusecheck.readers.nvfuser.script import is_nvfuser_script, read_nvfuser_script
from fusecheck.readers.pytorch.as_written import EagerRun
from fusecheck.readers.pytorch.case import Traced, other_traces, traced
from fusecheck.readers.pytorch.module import user_file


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
    # The backend's settings that a script gives, and those among them that are no switch of ours.
    settings: tuple[tuple[str, bool], ...] = ()
    other_settings: tuple[str, ...] = ()
    # What no check of the file can compare.
    missed: tuple[str, ...] = ()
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
    return submission


def _read(text: str, filename: str, target: Target) -> Submission:
    if is_nvfuser_script(text):
        script = read_nvfuser_script(text, filename)
        found = Traced((script.case,))
        return Submission(filename, found, definition=script.definition, notes=script.notes)
    eager = EagerRun(user_file(text, filename, "cpu"))
    given = {name for site in eager.sites for name in site.options} - {"backend"}
    used = {name for site in eager.sites for name in options_for(site, target.backend, {})}
    notes = [f"{target.backend} does not take {', '.join(sorted(given - used))}."]
    settings = {k: v for site in eager.sites for k, v in _settings(site, target.backend).items()}
    switches = {switch.option for switch in driver_named(target.backend).vocabulary().switches}
    submission = Submission(
        filename,
        text=text,
        notes=tuple(notes * bool(given - used)),
        settings=tuple((name, bool(settings[name])) for name in settings.keys() & switches),
        other_settings=tuple(sorted(settings.keys() - switches)),
        missed=tuple(eager.missed),
        has_gradients=eager.has_gradients,
    )
    try:
        decomposes = driver_named(target.backend).language != "pytorch"
        return replace(submission, traced=traced(eager, target.device, decomposes))
    except Untraceable as reason:
        return replace(submission, untraceable=str(reason))


def _settings(site: Site, backend: str) -> dict[str, Any]:
    options = options_for(site, backend, {})
    if backend != "inductor":
        return options if backend == "thunder" else {}
    of_mode = torch._inductor.list_mode_options(options.get("mode") or "default")
    return of_mode | (options.get("options") or {})


def traces_of_call(text: str, filename: str, device: str, call: int) -> list[Case]:
    return other_traces(EagerRun(user_file(text, filename, "cpu")), device, call)
