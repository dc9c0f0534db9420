"""Grows the corpus that ships for a backend and a device.

It begins with the programs of the corpora given as --from, and keeps those that still reach
something. Where the backend has dry runs the search uses only those, and then each kept program
must pass with its code built.
"""

import argparse
import itertools
import sys
import tempfile
import time
import traceback
import zlib
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from fusecheck.backends import driver_named
from fusecheck.change.aim import observed_target
from fusecheck.execution import machine
from fusecheck.execution.batching import combined
from fusecheck.execution.executor import Executor
from fusecheck.execution.workers import Lost, Message, Send, Worker, supervise
from fusecheck.fuzz import tasks
from fusecheck.fuzz.corpus import Corpus
from fusecheck.fuzz.feedback import Feedback, Program
from fusecheck.fuzz.mix import Mix
from fusecheck.fuzz.programs import Programs
from fusecheck.fuzz.shipped import Shipped, read_shipped, shipped_path, write_shipped
from fusecheck.fuzz.sources import Sources
from fusecheck.ops.casefile import parse_case
from fusecheck.settings import Settings, settle
from fusecheck.store.database import Database, packed
from fusecheck.store.defects import Stamp
from fusecheck.store.messages import News, Said
from fusecheck.triage.issues import IssueView

# A program that takes longer is too dear for every night.
TIMEOUT = 40.0


class Grower:
    """A controller without triage: what fails is only left out."""

    def __init__(self, settings: Settings, corpus: Corpus, candidates: list[Shipped]) -> None:
        self.corpus, self.failed, self.is_searching = corpus, set[str](), True
        self.candidates, self.mix = deque(candidates), Mix(0)
        arguments = (settings.backends[0], tasks.Test(), (), corpus, None, self.mix)
        self._programs = Programs(settings, *arguments)

    def __call__(self, message: Message[Any], /) -> Any:
        match message:
            case tasks.NextTask(spent):
                for source, seconds in spent.items():
                    self.mix.spent[source] = self.mix.spent.get(source, 0) + seconds
                return self._next()
            case tasks.Drew(number, digest):
                return self._programs.claim(number, digest)
            case tasks.Reached(signal):
                self.corpus.hits.update(signal)
                return frozenset(signal - self.corpus.holders.keys())
            case tasks.Keep(case, signal, source, kind):
                self.mix.kept[source] += self.corpus.admit(case, signal, kind, passed_alone=False)
            case tasks.Replayed(_, failed):
                self.failed.update(failed)
            case News():
                return []
            case Said(text):
                print(text, file=sys.stderr)
            case Lost():
                return 0
        return None

    def _next(self) -> tasks.Task | None:
        if not self.is_searching:
            return tasks.Replay(self.corpus.next_batch()) if self.corpus.has_due else None
        if self.candidates:
            case = parse_case(bytes(self.candidates.popleft().case).decode(), "a corpus")
            return tasks.Draw(0, tasks.SAVED, parents=(case,))
        return self._programs.next()


def failing(tested: Executor, batch: Sequence[tasks.Saved]) -> list[str]:
    together = batch and combined([each.case for each in batch])
    if not together or tested.check(together, timeout=TIMEOUT * len(batch)).status == "passed":
        return []
    if len(batch) == 1:
        return [batch[0].key]
    return failing(tested, batch[: len(batch) // 2]) + failing(tested, batch[len(batch) // 2 :])


def work(settings: Settings, number: int, send: Send) -> None:
    tested = Executor(observed_target(settings, settings.backends[0]), worker=number)
    sources = Sources(settings, tested, None, IssueView(send, lambda _: False), send)
    feedback, spent = Feedback(tested, send, vouches=False), dict[str, float]()

    def offer(task: tasks.Draw) -> None:
        case = task.parents[0] if task.source == tasks.SAVED else sources.program(task)
        if case and tested.driver.has_dry_run:
            feedback.screen(case, task.source, trims=task.source != tasks.SAVED)
        elif case and (result := tested.execute(case, observe=True)).verdict.status == "passed":
            feedback.take([Program(case, task.source, task.number)], result, alone=True)

    while task := send(tasks.NextTask(spent, has_waiting=False)):
        if isinstance(task, tasks.Replay):
            send(tasks.Replayed((), tuple(failing(tested, task.cases)), passed=False))
        elif isinstance(task, tasks.Draw):
            began = time.monotonic()
            try:
                offer(task)
            except Exception:
                send(Said(traceback.format_exc()))
            spent = {task.source: time.monotonic() - began}


def save(grower: Grower, out: Path) -> None:
    cases = ((grower.corpus.case(key), key, entry) for key, entry in grower.corpus.entries.items())
    write_shipped(
        out,
        (
            Shipped(entry.signal, entry.kind, msgspec.Raw(msgspec.json.format(text, indent=-1)))
            for case, key, entry in cases
            if case and key not in grower.failed and (text := zlib.decompress(packed(case)))
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", required=True)
    parser.add_argument("--device", required=True)
    parser.add_argument("--seconds", type=float, default=3600, help="for the search")
    parser.add_argument("--from", dest="start", type=Path, action="append", default=[])
    parser.add_argument("--keep", type=Path, help="a corpus of this very build, taken as it is")
    parser.add_argument("--no-verify", action="store_true", help="leave out the last step")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, help="default: the shipped file")
    options = parser.parse_args()
    settings = settle([options.backend], options.device, seconds=options.seconds, slow=True)
    settings, driver = replace(settings, timeout=TIMEOUT), driver_named(options.backend)
    out = options.out or shipped_path(options.backend, options.device)
    settings.target(options.backend).own_build()
    # The smallest first, so that they are the ones kept.
    candidates = sorted(
        itertools.chain(*map(read_shipped, options.start)), key=lambda s: len(s.case)
    )
    with tempfile.TemporaryDirectory() as folder:
        corpus = Corpus(Database(Path(folder)), "", Stamp("now", ""), driver.batch)
        corpus.add_shipped(read_shipped(options.keep) if options.keep else ())
        grower, began = Grower(settings, corpus, candidates), time.monotonic()
        count = options.workers or machine.automatic_workers(options.device, slow=False)
        workers = [Worker(partial(work, settings, number), grower) for number in range(count)]
        minutes = 0

        def goes_on() -> bool:
            nonlocal minutes
            if (elapsed := time.monotonic() - began) > 60 * (minutes + 1):
                minutes += 1
                counts = f"{len(corpus.entries)} programs, {len(corpus.holders)} signal"
                given = {s: (grower.mix.kept[s], n) for s, n in grower.mix.drawn.items()}
                print(
                    f"{elapsed:.0f} s: {counts}, {len(grower.candidates)} to try, {given}",
                    flush=True,
                )
            return not grower.is_searching or elapsed < options.seconds

        supervise(workers, goes_on)
        save(grower, out)
        if driver.has_dry_run and not options.no_verify:
            grower.is_searching = False
            corpus.schedule({})
            supervise(workers, goes_on)
            save(grower, out)
        kept, size = len(corpus.entries) - len(grower.failed), out.stat().st_size
        print(f"{kept} programs for {len(corpus.holders)} signal, in {size:,} bytes")


if __name__ == "__main__":
    main()
