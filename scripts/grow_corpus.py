"""Grows the corpus that ships for a backend and a device.

It begins with the programs of the corpora given as --from, and searches on from those. The cases of
--written are kept whatever they reach. Where the backend has dry runs the search uses only those,
and then each chosen program must pass with its code built.
"""

import argparse
import gzip
import pickle
import random
import sys
import time
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from corpus_pool import WRITTEN, Candidate, Pool, Rank, programs_of, rank, shipped
from corpus_seeds import seed_cases, traits

from fusecheck.backends import driver_named
from fusecheck.backends.base import Preview
from fusecheck.change.aim import observed_target
from fusecheck.execution import machine
from fusecheck.execution.batching import batch_kind, combined, member_at_fault
from fusecheck.execution.child import ChildLost
from fusecheck.execution.executor import Executor, Target
from fusecheck.execution.workers import Lost, Message, Send, Worker, supervise
from fusecheck.fuzz import tasks
from fusecheck.fuzz.feedback import dry_signal
from fusecheck.fuzz.screening import Previews, shown_signal
from fusecheck.fuzz.shipped import read_shipped, shipped_path, write_shipped
from fusecheck.fuzz.sources import Sources
from fusecheck.ir.case import Case
from fusecheck.ops.casefile import case_digest, case_json, parse_case
from fusecheck.readers.seeds import KINDS
from fusecheck.settings import Settings, settle
from fusecheck.store.messages import News, Said
from fusecheck.strategies.campaign import campaign_case
from fusecheck.strategies.choices import Details
from fusecheck.strategies.constructs import with_constructs
from fusecheck.strategies.variations import with_fewest_calls, with_further_calls
from fusecheck.triage.issues import IssueView

# A program that takes longer is too dear for every night.
TIMEOUT = 20.0
MAX_CASE_BYTES = 100_000
_PARENTS_AT_ONCE = 64
# A run draws these only within long programs.
CONSTRUCTS = "constructs"
# Each kind of seed is a source of its own, with these turns of a round.
_SEED_TURNS = {
    kind.__module__.rpartition(".")[2]: [turn for turn, each in enumerate(KINDS) if each is kind]
    for kind in KINDS
}


@dataclass(frozen=True)
class Offer(Message[None]):
    case: Case
    rank: Rank
    signal: frozenset[str]
    source: str
    is_built: bool


@dataclass(frozen=True)
class IsNew(Message[bool]):
    traits: frozenset[str]


@dataclass(frozen=True)
class Verify:
    cases: dict[int, Case]


@dataclass(frozen=True)
class Verified(Message[None]):
    """For each of a Verify's cases, the same with its further calls, or None if that failed."""

    cases: dict[int, Case | None]


class Grower:
    """A controller without triage: what fails is only left out."""

    def __init__(self, settings: Settings, pool: Pool, start: dict[str, bool], focus: str) -> None:
        self.pool, self._focus = pool, focus
        self.start = deque(sorted(start.items(), key=lambda item: len(item[0])))
        self.to_verify: deque[Verify] | None = None
        self.failed, self._planned = set[Candidate](), set[Candidate]()
        self._choose, self._parents = random.Random(settings.seed), list[Case]()
        self._digests = set[str | None]()
        vocabulary = settings.vocabulary(settings.backends[0])
        self._sources = [tasks.FRESH, tasks.LONG, tasks.VARIED]
        self._sources += [*_SEED_TURNS] * vocabulary.long_tail + [CONSTRUCTS] * bool(
            vocabulary.constructs
        )
        self._sources = [tasks.VARIED] if focus else self._sources
        self.drawn, self._spent = Counter[str](), Counter[str]()
        self.gained = defaultdict[str, float](float)

    def __call__(self, message: Message[Any], /) -> Any:
        match message:
            case tasks.NextTask(spent):
                self._spent.update(spent)
                if self.to_verify is None:
                    return self._draw()
                return self.to_verify.popleft() if self.to_verify else None
            case tasks.Drew(_, digest):
                is_new = digest not in self._digests
                self._digests.add(digest)
                return is_new
            case tasks.Lacking(promised):
                return frozenset(promised - self.pool.best.keys())
            case IsNew(drawn):
                is_new = not drawn <= self.pool.traits
                self.pool.traits |= drawn
                return is_new
            case Offer(case, order, signal, source, is_built):
                names = tuple(map(sys.intern, signal))
                self.gained[source] += self.pool.add(Candidate(case, order, names, is_built))
            case Verified(cases):
                for number, passed in cases.items():
                    candidate = self.pool.candidates[number]
                    candidate.case, candidate.is_verified = passed or candidate.case, bool(passed)
            case News():
                return []
            case Said(text):
                print(text, file=sys.stderr)
            case Lost():
                return 0
        return None

    def _draw(self) -> tasks.Draw:
        if self.start:
            text, is_written = self.start.popleft()
            source = WRITTEN if is_written else tasks.SAVED
            return tasks.Draw(0, source, parents=(parse_case(text, "a case"),))
        source = max(self._sources, key=self._likely_yield)
        if source in _SEED_TURNS:
            rounds, place = divmod(self.drawn[source], len(_SEED_TURNS[source]))
            self.drawn[source] += 1
            return tasks.Draw(0, source, rounds * len(KINDS) + _SEED_TURNS[source][place])
        if len(self._parents) < 2:
            self._parents = self.pool.parents(self._choose, _PARENTS_AT_ONCE, self._focus)
        is_varied = source == tasks.VARIED and self._parents
        parents = (self._parents.pop(), self._choose.choice(self._parents)) if is_varied else ()
        self.drawn[source] += 1
        return tasks.Draw(self.drawn.total(), source, parents=parents)

    def _likely_yield(self, source: str) -> float:
        """Thompson sampling of the gain in a second."""
        return self._choose.gammavariate(self.gained[source] + 2, 1 / (self._spent[source] + 20))

    def plan_verification(self, batch: int) -> bool:
        """False if the whole cover has passed."""
        self.failed |= {each for each in self._planned if not each.is_verified}
        self.pool.remove(self.failed)
        cover, kinds = set(self.pool.cover()), dict[object, list[tuple[int, Case]]]()
        self._planned = cover
        for number, each in enumerate(self.pool.candidates):
            if each in cover and not each.is_verified:
                kinds.setdefault(batch_kind(each.case) or number, []).append((number, each.case))
        self.to_verify = deque(
            Verify(dict(group[start : start + batch]))
            for group in kinds.values()
            for start in range(0, len(group), batch)
        )
        return bool(kinds)


def passing(tested: Executor, cases: Sequence[Case]) -> list[bool]:
    together = combined(list(cases))
    verdict = tested.check(together, survey=len(cases) > 1, timeout=TIMEOUT * (2 + len(cases)))
    if len(cases) == 1:
        return [verdict.status == "passed"]
    blamed = set(map(member_at_fault, verdict.failures))
    if verdict.status in ("passed", "failed") and None not in blamed:
        return [number not in blamed for number in range(len(cases))]
    return passing(tested, cases[: len(cases) // 2]) + passing(tested, cases[len(cases) // 2 :])


def work(settings: Settings, number: int, send: Send) -> None:
    (backend,), spent = settings.backends, dict[str, float]()
    tested = Executor(observed_target(settings, backend), worker=number)
    previews = Previews(tested) if tested.driver.has_preview else None
    sources = Sources(settings, tested, None, IssueView(send, lambda _: False), send, previews)

    seeds, vocabulary = (
        Executor(Target(backend, "cpu", 120), tested.build),
        settings.vocabulary(backend),
    )

    def programs(task: tasks.Draw) -> Iterable[Case]:
        if task.source == CONSTRUCTS:
            wanted = with_constructs(Details(f"{settings.seed}/{task.number}"), vocabulary)
            return [campaign_case(settings.seed, task.number, wanted)]
        if task.source not in _SEED_TURNS:
            return (
                task.parents
                if task.source in (tasks.SAVED, WRITTEN)
                else filter(None, [sources.program(task)])
            )
        try:
            cases = seeds.ask(seed_cases, settings.seed, task.turn, vocabulary)
        except ChildLost:
            return ()
        return (case for case in cases if send(IsNew(traits(case))))

    def offer(drawn: Case, source: str) -> None:
        is_dry = tested.driver.has_dry_run
        if len(case_json(case := with_fewest_calls(drawn) if is_dry else drawn)) > MAX_CASE_BYTES:
            return
        result = tested.execute(case, observe=True, dry=True)
        signal = dry_signal(result)
        if signal and not tested.driver.observed:
            preview = previews(case) if previews else Preview()
            signal |= shown_signal(case, preview, result.verdict.facts)
        if signal:
            signal |= {WRITTEN + case_digest(case)} if source == WRITTEN else set()
            send(Offer(case, rank(case, result, is_dry), signal, source, not is_dry))

    def verify(task: Verify) -> None:
        further = partial(with_further_calls, Details(""), vocabulary)
        cases = list(map(further, task.cases.values()))
        outcomes = zip(task.cases, cases, passing(tested, cases), strict=True)
        send(Verified({key: case if passed else None for key, case, passed in outcomes}))

    while task := send(tasks.NextTask(spent, has_waiting=False)):
        began = time.monotonic()
        try:
            if isinstance(task, Verify):
                verify(task)
            elif isinstance(task, tasks.Draw):
                for case in programs(task):
                    offer(case, task.source)
                spent = {task.source: time.monotonic() - began}
        except Exception:
            send(Said(traceback.format_exc()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", required=True)
    parser.add_argument("--device", required=True)
    parser.add_argument("--seconds", type=float, default=3600, help="for the search")
    parser.add_argument("--verify-seconds", type=float, default=3600, help="at most")
    parser.add_argument("--from", dest="start", type=Path, action="append", default=[])
    parser.add_argument("--written", type=Path, nargs="+", default=[], metavar="CASE")
    parser.add_argument("--focus", default="", help="only vary what reaches files that match this")
    parser.add_argument("--state", type=Path, help="a pickle of your own, to go on from next time")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, help="default: the shipped file")
    options = parser.parse_args()
    settings = settle([options.backend], options.device, seconds=options.seconds or 1, slow=True)
    settings, driver = replace(settings, timeout=TIMEOUT), driver_named(options.backend)
    settings.target(options.backend).own_build()
    start = {k: v for path in options.start for k, v in programs_of(read_shipped(path)).items()}
    start |= {path.read_text(): True for path in options.written}
    has_state = options.state and options.state.exists()
    pool = pickle.loads(gzip.decompress(options.state.read_bytes())) if has_state else Pool()
    grower = Grower(settings, pool, start, options.focus)
    count = options.workers or machine.automatic_workers(options.device, slow=False)
    workers = [Worker(partial(work, settings, number), grower) for number in range(count)]
    began, minutes = time.monotonic(), 0

    def is_before(end: float) -> bool:
        nonlocal minutes
        if (elapsed := time.monotonic() - began) > 60 * (minutes + 1):
            minutes += 1
            given = {s: f"{grower.gained[s]:.0f} of {n}" for s, n in grower.drawn.items()}
            left = len(grower.start) + len(grower.to_verify or ())
            counts = f"{len(pool.cover())} programs, {len(pool.best)} signal, {left} tasks to go"
            print(f"{elapsed:.0f} s: {counts}, {given}", flush=True)
        return elapsed < end

    supervise(workers, partial(is_before, options.seconds))
    goes_on = partial(is_before, options.seconds + options.verify_seconds)
    while options.verify_seconds and goes_on() and grower.plan_verification(driver.batch):
        supervise(workers, goes_on)
    if options.state:
        options.state.write_bytes(gzip.compress(pickle.dumps(pool), 1))
    if options.verify_seconds:
        pool.remove(each for each in pool.candidates if not each.is_verified)
    out = options.out or shipped_path(options.backend, options.device)
    cover = pool.cover() if driver.batch > 1 else pool.densest()
    write_shipped(out, corpus := shipped(cover))
    ops = sum(len(each.case.program.nodes) for each in cover)
    print(f"{len(cover)} programs of {ops} ops for {len(corpus.reachers)} signal")
    print(f"{len(grower.failed)} failed when built. {out.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
