"""What a run says while it goes on: a bar on a terminal, and a line now and then in a log."""

import math
import time
from collections.abc import Callable, Sequence
from typing import TextIO

import rich.console
import rich.progress
import rich.table

from fusecheck.ir.finding import Finding, Totals
from fusecheck.report.statements import label_of
from fusecheck.report.terminal import progress_line
from fusecheck.report.text import printable

_LINE_SECONDS = 10.0


class Progress:
    """Progress as plain lines."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._said = say, time.monotonic()
        self._announced: set[tuple[str, str]] = set()
        self._line = ""

    def show(
        self,
        totals: Totals,
        findings: Sequence[Finding],
        waiting: int,
        budget: int | None,
        left: float,
    ) -> None:
        """`waiting` failures are not shrunk yet. The budget is in programs, or `left` seconds."""
        line = progress_line(totals, findings) + f", {waiting} to shrink" * bool(waiting)
        if time.monotonic() - self._said > _LINE_SECONDS and line != self._line:
            self._said, self._line = time.monotonic(), line
            self._say(line)

    def announce(self, finding: Finding) -> None:
        if (key := (finding.cause, label_of(finding))) not in self._announced:
            self._announced.add(key)
            hunk = f". {finding.location}" * bool(finding.blame and finding.blame.change)
            self._say(printable(f"found ({label_of(finding)}): {finding.title}{hunk}"))

    def close(self) -> None:
        """Give the terminal back until there is more to show."""


class ProgressBar(Progress):
    def __init__(self, terminal: TextIO) -> None:
        console = rich.console.Console(file=terminal, markup=False, highlight=False, emoji=False)
        super().__init__(lambda line: console.print(line, soft_wrap=True))
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=16),
            rich.progress.TextColumn(
                "{task.description}", markup=False, table_column=rich.table.Column(no_wrap=True)
            ),
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("")

    def show(
        self,
        totals: Totals,
        findings: Sequence[Finding],
        waiting: int,
        budget: int | None,
        left: float,
    ) -> None:
        if budget:
            left = (
                (budget - totals.drawn) * totals.seconds / totals.drawn
                if totals.drawn
                else math.inf
            )
        share = totals.seconds / (totals.seconds + left) if left > 0 else 1
        clock = "{}:{:02} left".format(*divmod(int(left), 60)) if 0 < left < math.inf else ""
        counts = f"{totals.programs:,} programs, {len(findings)} findings, {waiting} to shrink"
        text = f"{clock or ('finishing' if left <= 0 else 'starting')}  {totals.backend}: {counts}"
        self._bar.update(self._task, total=1, completed=share, description=printable(text))
        self._bar.start()

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


def progress_on(stream: TextIO, say: Callable[[str], None]) -> Progress:
    return ProgressBar(stream) if stream.isatty() else Progress(say)
