"""What each numbered program of a campaign is made from, whichever worker comes to draw it.

Some numbers are kept for variations of programs that reached a rare part of the compiler. They
wait until every program of the generations before theirs has a result, and use no later one, so
that neither timing nor the number of workers changes a program.
"""

import random
from collections import Counter, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fusecheck.ir.case import Case

GENERATION = 48
# Of every so many numbers, one follows the compiler's signal and one varies the corpus.
_ROUND = 4
_FOLLOWING, _VARYING_CORPUS = 3, 1
# A signal is rare below this share of programs.
_RARE = 0.08
_PARENTS_KEPT = 16
# After this many draws in a row that gave nothing new, a strategy is taken to have no more.
_EXHAUSTED = 200


@dataclass(frozen=True)
class Assignment:
    """One program to draw: afresh, as a variation of `parent`, or `parent` itself."""

    number: int
    parent: Case | None = None
    varied: bool = True


class WorkQueue:
    """Hands out the corpus, and then numbers until `budget` distinct programs have been drawn."""

    def __init__(
        self, seed: int, budget: int | None, corpus: Sequence[Case], follows: bool
    ) -> None:
        self._seed, self._corpus, self._follows = seed, corpus, follows
        self._budget = budget and budget + len(corpus)
        self.opened = self._wasted = self._wasted_in_a_row = 0
        # The numbers that have a result, those of the corpus among them, and those with a verdict.
        self._settled = self.settled_of_corpus = self.checked = 0
        # What went wrong in the strategy, which then is drawn from no more.
        self.error = ""
        self._digests: set[str] = set()
        self._waiting: deque[int] = deque()
        self._results: dict[int, tuple[Case | None, Collection[str]]] = {}
        # The numbers below this have been counted, and what follows them has been chosen.
        self._counted = 0
        self._counts: Counter[str] = Counter()
        self._parents: dict[str, deque[Case]] = {}
        self._chosen: dict[int, Case | None] = {}

    def next(self) -> Assignment | None:
        """None if the rest waits for results. Whoever brings the last of those must ask again."""
        while not (self._waiting and self._waiting[0] in self._chosen):
            is_spent = self.opened - self._wasted == self._budget
            if is_spent or self.error or self._wasted_in_a_row >= _EXHAUSTED:
                return None
            number, corpus = self.opened, self._corpus
            self.opened += 1
            if number < len(corpus):
                return Assignment(number, corpus[number], varied=False)
            if corpus and number % _ROUND == _VARYING_CORPUS:
                return Assignment(number, corpus[number // _ROUND % len(corpus)])
            if not (self._follows and number >= GENERATION and number % _ROUND == _FOLLOWING):
                return Assignment(number)
            self._waiting.append(number)
        number = self._waiting.popleft()
        return Assignment(number, self._chosen.pop(number))

    def claim(self, digest: str | None) -> bool:
        """Whether a drawn program is new. If it is not, or None was drawn, the budget stays."""
        if digest is None or digest in self._digests:
            self._wasted += 1
            self._wasted_in_a_row += 1
            return False
        self._digests.add(digest)
        self._wasted_in_a_row = 0
        return True

    @property
    def is_idle(self) -> bool:
        return self._settled == self.opened

    def settle(self, number: int, passed: Case | None, signals: Collection[str] | None) -> None:
        """`signals` is None if there was no verdict. A program that `passed` may be a parent."""
        self._settled += 1
        self.settled_of_corpus += number < len(self._corpus)
        self.checked += signals is not None
        if not self._follows:
            return
        self._results[number] = passed, signals or ()
        while all(n in self._results for n in range(self._counted, self._counted + GENERATION)):
            self._count_generation()

    def _count_generation(self) -> None:
        for number in range(self._counted, self._counted + GENERATION):
            case, signals = self._results.pop(number)
            if case:
                self._counts.update(signals)
                for signal in signals:
                    self._parents.setdefault(signal, deque(maxlen=_PARENTS_KEPT)).append(case)
        self._counted += GENERATION
        rare = sorted(s for s, count in self._counts.items() if count < _RARE * self._counted)
        weights = [1 / self._counts[signal] for signal in rare]
        for number in range(self._counted + _FOLLOWING, self._counted + GENERATION, _ROUND):
            choose = random.Random(f"{self._seed}/{number}")
            self._chosen[number] = None
            if rare:
                parents = self._parents[choose.choices(rare, weights)[0]]
                self._chosen[number] = choose.choices(parents, list(map(_fitness, parents)))[0]


def _fitness(parent: Case) -> float:
    """Most kernels of a long parent would be compiled again unchanged, and variations grow."""
    return 1 / (1 + len(parent.program.nodes)) ** 2
