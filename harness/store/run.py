"""A run as a whole: a store for each backend, the output folder, and the report at the end."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime

from fusecheck.errors import UsageError
from fusecheck.execution.interrupts import Interrupts
from fusecheck.ir.finding import Finding, Summary, Totals, Unfinished
from fusecheck.report.changes import abridged
from fusecheck.report.folder import Record, RunFolder, append_job_summary, in_reading_order
from fusecheck.report.progress import Progress
from fusecheck.report.terminal import closing_lines
from fusecheck.settings import Settings, repeating_command
from fusecheck.store.history import History
from fusecheck.store.issues import Issue
from fusecheck.store.store import Store
from fusecheck.store.verdict import decided

_SAVE_SECONDS = 2.0
# Workers wait while the totals are saved.
_SAVING_SHARE = 0.02


class Run:
    """Not thread-safe: workers are served one at a time."""

    def __init__(self, settings: Settings, progress: Progress) -> None:
        self.settings, self.progress = settings, progress
        self.stores: dict[str, Store] = {}
        self.unfinished: list[Unfinished] = []
        # What stopped the run, if it was not the budget.
        self.error = ""
        self._started = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._next_save = time.monotonic() + _SAVE_SECONDS
        self._folder: RunFolder | None = None
        self._said: dict[str, bool] = {}
        self._numbers = Counter[str]()

    def open(self, totals: Totals, listed: Iterable[Issue], elapsed: Callable[[], float]) -> Store:
        """Raises UsageError for a history that cannot be used."""
        settings = self.settings
        history = History(settings.history, totals, self._started) if settings.history else None
        store = self.stores[totals.backend] = Store(
            totals, listed, history, settings.seed, self, elapsed
        )
        return store

    @property
    def has_begun(self) -> bool:
        return self._folder is not None

    @property
    def folder(self) -> RunFolder:
        return self.begin()

    def begin(self) -> RunFolder:
        """Claim the output folder. From here on, the run must end in a verdict."""
        if self._folder is None:
            self._folder = RunFolder(self.settings.out)
            self._folder.save_summary(self.summary(complete=False))
        return self._folder

    @property
    def doubts(self) -> list[str]:
        return [text for text, doubt in self._said.items() if doubt]

    def announce(self, finding: Finding) -> None:
        self.progress.announce(finding)

    def say(self, text: str, doubt: bool) -> None:
        if text:
            self._said[text] = doubt

    def number(self, series: str) -> int:
        self._numbers[series] += 1
        return self._numbers[series]

    def tick(self) -> None:
        """Now and then, save the totals that a kill would lose."""
        if (began := time.monotonic()) > self._next_save:
            self.folder.save_summary(self.summary(complete=False))
            taken = time.monotonic() - began
            self._next_save = began + max(_SAVE_SECONDS, taken / _SAVING_SHARE)

    def summary(self, complete: bool) -> Summary:
        stores, settings = self.stores.values(), self.settings
        problems = [*self.doubts, *(text for s in stores if complete for text in s.problems())]
        summary = Summary(
            settings.seed,
            tuple(replace(s.totals, aimed=abridged(s.totals.aimed)) for s in stores),
            tuple(record.finding for record in self._records()),
            tuple(issue for store in stores for issue in store.findings.fixed()),
            complete,
            settings.slow,
            self._started[:19] + self._started[23:],
            commands=(repeating_command(settings),),
            problems=(f"The run stopped early: {self.error}",) if self.error else tuple(problems),
            fail_on=settings.fail_on,
            unfinished=tuple(self.unfinished),
            file=settings.file,
            remarks=tuple(text for text, doubt in self._said.items() if not doubt),
        )
        return decided(summary)

    def finish(self, interrupted: bool = False) -> tuple[int, list[str]]:
        """Write the page. Returns the exit status and the closing lines."""
        self.progress.close()
        settings = self.settings
        with self.stopping_on_errors():
            for store in self.stores.values():
                store.totals.untried = 0 if settings.file else store.issues.untried()
                store.weigh()
                store.save(settings.workload)
        summary, lines = self.summary(not (interrupted or self.error)), []
        with self.stopping_on_errors():
            self.folder.save_summary(summary)
            for finding in summary.findings:
                self.folder.save_finding(finding)
            self.folder.save_page(summary, self._records(), settings.imports)
            append_job_summary(summary)
        with self.stopping_on_errors():
            lines = closing_lines(summary, self.folder.path, settings.imports, self.error)
        if self.error:
            return 2, lines or [f"error: {self.error}"]
        return summary.verdict.status, lines

    @contextlib.contextmanager
    def stopping_on_errors(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self.error = self.error or str(error)

    def report_after(self, work: Callable[[], None]) -> int:
        """Do `work`, and write and print the report however it ends. Returns the exit status."""
        interrupts, interrupted = Interrupts(), False
        try:
            interrupts.install()
            with self.stopping_on_errors():
                work()
        except KeyboardInterrupt:
            interrupted = True
        try:
            status, lines = self.finish(interrupted)
        finally:
            interrupts.uninstall()
        print(*lines, sep="\n")
        return status

    def _records(self) -> list[Record]:
        found = (store.findings.records.values() for store in self.stores.values())
        return in_reading_order([record for each in found for record in each])
