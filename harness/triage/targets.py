"""Starting the builds of a run, and asking them what they are."""

import contextlib
import importlib.metadata
from collections.abc import Iterator
from functools import partial

from fusecheck.backends import driver_named
from fusecheck.change.aim import aim_of, observed_target
from fusecheck.errors import UsageError
from fusecheck.execution import jobs, machine
from fusecheck.execution.build import Build, BuildLost, importing
from fusecheck.execution.child import ChildLost
from fusecheck.execution.executor import PROBE, Executor
from fusecheck.execution.jobs import Description
from fusecheck.execution.sources import Overlay
from fusecheck.execution.workers import Send
from fusecheck.ir.codec import fusecheck_version
from fusecheck.ir.finding import Totals
from fusecheck.settings import Settings, repeating_command
from fusecheck.triage.builds import Builds
from fusecheck.triage.culprits import Culprits
from fusecheck.triage.known import doubts
from fusecheck.triage.pipeline import Triage


@contextlib.contextmanager
def baseline_build(settings: Settings, backend: str) -> Iterator[Build | None]:
    """The baseline, if there is one. Raises UsageError."""
    if not settings.baseline:
        yield None
        return
    preload = importing(driver_named(backend).preload(settings.device))
    command = settings.baseline
    if settings.revision:
        texts = aim_of(settings, backend).texts
        command, preload = "", (Overlay({f: old for f, (old, _) in texts.items()}), *preload)
    with Build(command, preload, settings.target(backend).hash_seed) as build:
        yield build


def probed(settings: Settings, backend: str, baseline: Build) -> Description:
    """What the baseline says of itself, once it has compiled a program. Raises UsageError."""
    vocabulary = driver_named(backend).vocabulary()
    with Executor(settings.target(backend), baseline) as executor:
        try:
            description = executor.ask(jobs.describe, backend, settings.device)
        except ChildLost as lost:
            raise baseline.lost(lost.last_line) from None
        except BuildLost:
            raise
        except UsageError as error:
            raise baseline.lost(str(error).rstrip(".")) from None
        has_probe = vocabulary.weight("add") and "float32" in vocabulary.dtypes
        verdict = executor.check(PROBE, timeout=max(settings.timeout, 120)) if has_probe else None
    # A wrong result may be an old defect like any other, but nothing works where this raises.
    if verdict and (failure := verdict.failure) and failure.kind in ("error", "crash", "timeout"):
        raise baseline.lost(f"it fails on x + x ({failure.message.partition(chr(10))[0]})")
    return description


def blank_totals(settings: Settings, backend: str, baseline: Build | None) -> Totals:
    """What a run knows of a backend before its first program. Raises UsageError."""
    own = machine.without_context(partial(jobs.describe, backend, settings.device))
    totals = Totals(backend, settings.device, environment=_whole(own, settings), build=own.name)
    if baseline:
        other = probed(settings, backend, baseline)
        totals.baseline = settings.revision or other.name or settings.baseline
        totals.same_build = own.name == other.name and aim_of(settings, backend).same_files
    return totals


def _whole(description: Description, settings: Settings) -> dict[str, str]:
    return description.environment | {
        "PYTHONHASHSEED": str(settings.target("").hash_seed),
        "hypothesis": importlib.metadata.version("hypothesis"),
        "fusecheck": fusecheck_version(),
    }


@contextlib.contextmanager
def open_triage(
    settings: Settings,
    backend: str,
    baseline: Build | None,
    baseline_name: str,
    send: Send,
    worker: int = 0,
) -> Iterator[Triage]:
    """Findings carry what this machine says of itself, which may not be the controller's."""
    target, aim, culprits = observed_target(settings, backend), aim_of(settings, backend), None
    with contextlib.ExitStack() as stack:
        tested = stack.enter_context(Executor(target, worker=worker))
        other = stack.enter_context(Executor(target, baseline, worker)) if baseline else None
        environment = _whole(tested.ask(jobs.describe, backend, settings.device), settings)
        only_regressions = settings.is_diff and settings.fail_on == "regression"
        builds = Builds(tested, other, baseline_name, only_regressions)
        if other and aim.hunks:
            # A history would take what passes on a narrowed build to pass on this one.
            narrows = only_regressions and not settings.history
            culprits = stack.enter_context(contextlib.closing(Culprits(aim, builds, narrows)))
        yield Triage(builds, send, environment, settings.shrink, culprits)


def header_lines(settings: Settings, targets: list[Totals]) -> list[str]:
    budget = f"{settings.programs} programs" if settings.programs else f"{settings.seconds:g} s"
    mode = "slow" if settings.slow else "quick"
    lines = [f"fusecheck: seed {settings.seed}, {mode}, {budget} for each backend"]
    for totals in targets:
        versions = ", ".join(f"{name} {text}" for name, text in totals.environment.items())
        lines.append(f"backend {totals.backend} on {settings.device}: {versions}")
    lines += [settings.remark] * bool(settings.remark)
    lines += [f"WARNING: {d}" for path in settings.known for d in doubts(path, settings.backends)]
    return [*lines, f"to repeat: {repeating_command(settings)}"]
