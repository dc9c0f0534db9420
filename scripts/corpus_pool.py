"""The programs from which a shipped corpus is chosen: the best for each piece of signal."""

import functools
import heapq
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from fusecheck.eager.trace import evaluate, is_small
from fusecheck.execution import batching
from fusecheck.execution.jobs import Result
from fusecheck.execution.probes import file_of
from fusecheck.fuzz.shipped import Shipped
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Verdict
from fusecheck.ops import OPS
from fusecheck.ops.casefile import case_json
from fusecheck.ops.generic import arguments_of

# A corpus lists this many of the programs that reach a piece of signal.
_REACHERS = 48
# A condition that more programs meet, all in one way, likely has no other.
_RARE = 200
_SMALL = 4
# A slow program would take every run's time from many others.
_MOST_COST, _COST_OF_SIGNAL = 25, 2
_OTHER_WAY = {"+": "-", "-": "+"}

# Signal of its own for a program that was written on purpose, such as a guard's near miss.
WRITTEN = "written:"

Rank = tuple[bool, int, int]


@dataclass(eq=False)
class Candidate:
    case: Case
    # Lower is better.
    rank: Rank
    signal: tuple[str, ...]
    is_verified: bool = False


def rank(case: Case, result: Result, is_dry: bool) -> Rank:
    """First those in which a slip would show, then the cheapest, then the least plain."""
    nodes = case.program.all_nodes
    cost = batching.cost(case) + len(result.code) // 2000 + 5 * int(result.seconds // 2)
    cost = cost if is_dry else math.ceil(10 * result.seconds)
    leaves = [
        leaf
        for node in nodes
        for value in (arguments_of(node).leaves if OPS[node.op].generic else node.keywords.values())
        for leaf in (value if isinstance(value, tuple) else (value,))
    ]
    leaves += [arg for node in nodes for arg in node.args]
    # A lost term or factor makes no difference at 0 or 1, nor do swapped axes of one size.
    telling = sum(type(leaf) in (int, float) and leaf not in (0, 1) for leaf in leaves)
    sizes = {size for view in case.calls[0].views for size in view.layout.sizes if size > 1}
    return not _is_revealing(case, result.verdict), cost, -min(telling, 6) - min(len(sizes), 3)


def _is_revealing(case: Case, verdict: Verdict) -> bool:
    """Whether its results are decided, and none is empty, all NaN or all the same."""
    if verdict.decided_elements < 0.9 * verdict.float_elements:
        return False
    if not is_small(case.calls[0]):
        return True
    values = evaluate(case.program, case.calls[0], "cpu")
    for name in (node.target for node in case.program.nodes if node.reads):
        numbers = values[name].flatten().tolist() if hasattr(values[name], "flatten") else [0]
        if len({x for x in numbers if math.isfinite(abs(x))}) < min(max(len(numbers), 1), 2):
            return False
    return True


@dataclass
class Pool:
    candidates: list[Candidate] = field(default_factory=list)
    best: dict[str, Candidate] = field(default_factory=dict)
    hits: Counter[str] = field(default_factory=Counter)
    # How often the best program for each has been varied.
    tries: Counter[str] = field(default_factory=Counter)
    # Of the seeds that have been tried.
    traits: set[str] = field(default_factory=set)

    def add(self, new: Candidate) -> float:
        """What is gained: 1 for new signal, and less for a better way to reach a rare piece."""
        count, best = len(self.best), self.best
        self.hits.update(new.signal)
        if won := [name for name in new.signal if name not in best or new.rank < best[name].rank]:
            self.candidates.append(new)
            best.update(dict.fromkeys(won, new))
        return 1 if len(best) > count else 0.15 * any(self.hits[name] < _RARE for name in won)

    def remove(self, failed: Iterable[Candidate]) -> None:
        gone = set(failed)
        self.candidates = [each for each in self.candidates if each not in gone]
        self.best = {}
        for each in sorted(self.candidates, key=lambda each: each.rank)[::-1]:
            self.best.update(dict.fromkeys(each.signal, each))

    def _held(self) -> dict[Candidate, list[str]]:
        held = defaultdict[Candidate, list[str]](list)
        for name, holder in self.best.items():
            held[holder].append(name)
        return held

    def parents(self, choose: random.Random, count: int, focus: str) -> list[Case]:
        """Mostly those with a rare condition that has gone one way only, or room to improve."""
        is_wanted = functools.cache(lambda file: re.search(focus, file))
        near = ((e, [n for n in all_ if is_wanted(file_of(n))]) for e, all_ in self._held().items())
        if not (held := {holder: names for holder, names in near if names}):
            return []

        def weight(holder: Candidate) -> float:
            names, (is_dull, cost, _) = held[holder], holder.rank
            one_way = sum(
                self.hits[n] < _RARE and n[:-1] + _OTHER_WAY.get(n[-1], n[-1]) not in self.best
                for n in names
            )
            promise = 0.5 + one_way + 2 * is_dull + len(holder.case.program.nodes) // 4
            return math.sqrt(promise) / cost / (2 + min(self.tries[name] for name in names))

        chosen = choose.choices(list(held), list(map(weight, held)), k=count)
        self.tries.update(name for holder in chosen for name in held[holder])
        return [holder.case for holder in chosen]

    def cover(self) -> list[Candidate]:
        """The holders, best first, less the dear and those whose signal a small one reveals too."""
        held, kept, covered = self._held(), [], set[str]()
        for holder in sorted(held, key=lambda each: each.rank)[::-1]:
            is_worth_it = holder.rank[1] <= _MOST_COST + _COST_OF_SIGNAL * len(held[holder])
            is_worth_it |= any(name.startswith(WRITTEN) for name in held[holder])
            if is_worth_it and not covered.issuperset(held[holder]):
                kept.append(holder)
                is_small_one = not holder.rank[0] and len(holder.case.program.nodes) <= _SMALL
                covered.update(holder.signal if is_small_one else held[holder])
        return kept[::-1]

    def densest(self) -> list[Candidate]:
        """A cover for a backend on which a small program costs nearly as much as a long one."""
        return [each for each, gain in _most_new_first(self.candidates) if gain]


def programs_of(corpus: Shipped) -> dict[str, bool]:
    """Each case.json, and whether it was written."""
    written = {found[0] for name, found in corpus.reachers.items() if name.startswith(WRITTEN)}
    return {bytes(text).decode(): n in written for n, (_, text) in enumerate(corpus.programs)}


def _most_new_first(cover: list[Candidate]) -> Iterator[tuple[Candidate, float]]:
    """The greedy order, so that a short run gets the most signal for its time."""
    seen = set[str]()
    # A gain only ever falls, so one that is still the best when worked out anew is the best.
    heap = [(-math.inf, number) for number in range(len(cover))]
    while heap:
        each = cover[number := heapq.heappop(heap)[1]]
        entry = (-len(set(each.signal) - seen) / each.rank[1], number)
        if heap and entry > heap[0]:
            heapq.heappush(heap, entry)
        else:
            seen.update(each.signal)
            yield each, -entry[0]


def shipped(cover: list[Candidate]) -> Shipped:
    numbers = {each: number for number, (each, _) in enumerate(_most_new_first(cover))}
    reachers = defaultdict[str, list[int]](list)
    for each in cover:
        for name in each.signal:
            reachers[name].append(numbers[each])
    texts = (msgspec.Raw(msgspec.json.format(case_json(e.case), indent=-1)) for e in numbers)
    programs = tuple(zip((batching.batch_kind(each.case) for each in numbers), texts, strict=True))
    steps = {name: math.ceil(len(found) / _REACHERS) for name, found in reachers.items()}
    return Shipped(programs, {n: tuple(reachers[n][:: steps[n]]) for n in sorted(reachers)})
