"""Running a campaign's workers. `fusecheck run` and each of pytest's shards both do it here."""

import importlib
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable
from functools import partial

from hypothesis.strategies import SearchStrategy

from fusecheck.backends.custom import import_user_module
from fusecheck.change.aim import aim_of
from fusecheck.eager.trace import META_IMPORT
from fusecheck.errors import UsageError
from fusecheck.execution.build import Build
from fusecheck.execution.workers import Send, Worker, supervise
from fusecheck.fuzz.controller import Connection
from fusecheck.fuzz.loop import Loop
from fusecheck.fuzz.tasks import Farewell, Join, Leave, Stop, Test, Welcome
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Verdict
from fusecheck.settings import Settings
from fusecheck.store.messages import Judged
from fusecheck.triage.targets import open_triage


def run_workers(
    settings: Settings,
    backend: str,
    baseline: Build | None,
    connection: Connection,
    workers: Iterable[int] = (0,),
    test: Test = Test(),  # noqa: B008
    strategy: SearchStrategy[Case] | None = None,
    tick: Callable[[], None] = lambda: None,
) -> list[Farewell]:
    """Run workers of these numbers until no task is left, or until they are cut off."""
    # Workers are forks, so they share the build and whatever is imported here.
    build = settings.target(backend).own_build()
    aim_of(settings, backend)
    for module in settings.imports:
        import_user_module(module)
    if settings.slow:
        importlib.import_module(META_IMPORT)
    welcomes: dict[int, Welcome] = {
        number: connection(-1, Join(backend, test)) for number in workers
    }
    cut_off = time.monotonic() + min(welcome.seconds for welcome in welcomes.values())

    def work(number: int, send: Send) -> None:
        name = welcomes[number].baseline
        with open_triage(settings, backend, baseline, name, send, number) as triage:
            Loop(settings, triage, strategy, send).run()

    def goes_on() -> bool:
        tick()
        return time.monotonic() < cut_off

    sends = {number: partial(connection, welcome.worker) for number, welcome in welcomes.items()}
    team = [Worker(guarded(partial(work, number), build), send) for number, send in sends.items()]
    supervise(team, goes_on)
    return [send(Leave()) for send in sends.values()]


def guarded(work: Callable[[Send], None], build: Build) -> Callable[[Send], None]:
    """A worker's main function, which tells the controller whatever stops it."""

    def main(send: Send) -> None:
        # A worker that is cut off cannot remove its own folders.
        tempfile.tempdir = build.folder
        try:
            work(send)
        except UsageError as error:
            send(Stop(str(error)))
        except Exception as error:
            reason = f"a worker stopped: {error!r}\n{traceback.format_exc()}"
            send(Judged(Verdict("fault", reason=reason)))

    return main
