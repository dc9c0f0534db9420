"""The programs of one test: where each comes from, and when there have been enough."""

import random
from collections import Counter
from collections.abc import Sequence

from fusecheck.backends import driver_named
from fusecheck.fuzz import tasks
from fusecheck.fuzz.aiming import Aiming
from fusecheck.fuzz.corpus import Corpus
from fusecheck.fuzz.mix import Mix, in_turn
from fusecheck.fuzz.tasks import Draw, Test
from fusecheck.ir.case import Case
from fusecheck.report.text import counted
from fusecheck.settings import Settings

# After this many draws in a row that gave nothing new, a strategy is taken to have no more.
EXHAUSTED = 200


class Programs:
    """Hands out the user's cases, and then numbers until the budget has that many new programs."""

    def __init__(
        self,
        settings: Settings,
        backend: str,
        test: Test,
        given: Sequence[Case],
        corpus: Corpus | None,
        aiming: Aiming | None,
        mix: Mix,
    ) -> None:
        self._seed, self._is_guided, self.test = settings.seed, settings.is_guided, test
        self._corpus, self._aiming, self._mix = corpus, aiming, mix
        # A user's strategy says what is to be checked, so nothing is mixed into it.
        self._given = () if test.has_strategy else given
        self._budget = settings.programs and settings.programs + len(self._given)
        has_parents = bool(corpus and (corpus.entries or self._is_guided))
        # Where programs share a compile, short ones are so cheap that long ones must earn a turn.
        has_short = not settings.slow or (self._is_guided and driver_named(backend).batch > 1)
        vocabulary = settings.vocabulary(backend)
        # Only seeds bring the ops that have no record.
        has_records = bool(vocabulary.ops or not vocabulary.seeded_ops)
        weights = {
            tasks.FRESH: 2 * has_short * has_records,
            tasks.LONG: 2 * settings.slow * has_records,
            tasks.SEED: bool(vocabulary.seeded_ops) or (settings.slow and vocabulary.long_tail),
            # A history may hold what the user has ruled out.
            tasks.VARIED: has_parents and not (settings.is_narrowed and settings.history),
            tasks.NEAR_GIVEN: bool(given),
            tasks.AIMED: bool(aiming),
        }
        self._weights = {tasks.STRATEGY: 1} if test.has_strategy else weights
        self._turns = Counter[str]()
        self.opened = self._wasted = self._wasted_in_a_row = self.judged = 0
        self._digests: set[str] = set()
        self.in_hand: set[int] = set()
        self.given_checked = 0
        # What went wrong in the test's strategy, which then is drawn from no more.
        self.error = ""

    @property
    def has_given(self) -> bool:
        return self.opened < len(self._given)

    def next(self) -> Draw | None:
        is_spent = self.opened - self._wasted == self._budget
        if is_spent or self.error or self._wasted_in_a_row >= EXHAUSTED:
            return None
        number, given = self.opened, self._given
        self.opened += 1
        self.in_hand.add(number)
        if number < len(given):
            return Draw(number, tasks.GIVEN, parents=(given[number],))
        choose = random.Random(f"{self._seed}/{number}")
        usable = [source for source, weight in self._weights.items() if weight]
        source = (
            self._mix.by_yield(usable, choose, len(self._corpus.entries) if self._corpus else 0)
            if self._is_guided
            else in_turn(self._weights, self._turns)
        )
        parents = self._parents(source, choose)
        if not parents and source in (tasks.VARIED, tasks.AIMED):
            source = usable[0]
        self._turns[source] += 1
        self._mix.drawn[source] += 1
        return Draw(number, source, self._turns[source] - 1, parents)

    def _parents(self, source: str, choose: random.Random) -> tuple[Case, ...]:
        """The case to vary, and another that it may be spliced with."""
        if source == tasks.NEAR_GIVEN:
            return (self._given[self._turns[source] % len(self._given)],)
        if not self._corpus or source not in (tasks.VARIED, tasks.AIMED):
            return ()
        first = self._corpus.parent(choose, self._is_guided)
        other = self._corpus.parent(choose, is_guided=False)
        if self._aiming and source == tasks.AIMED:
            first = self._aiming.parent(choose) or first
        return (first, other) if first and other else (first,) if first else ()

    def claim(self, number: int, digest: str | None) -> bool:
        """Whether a drawn program is new. If it is not, the budget stays."""
        if digest is None or digest in self._digests:
            self._wasted_in_a_row += 1
            self.given_checked += digest is not None and number < len(self._given)
            self.give_up(number)
            return False
        self._digests.add(digest)
        self._wasted_in_a_row = 0
        return True

    def give_up(self, number: int) -> None:
        self.in_hand.discard(number)
        self._wasted += 1

    def finish(self, numbers: Sequence[int], judged: int) -> None:
        self.in_hand.difference_update(numbers)
        self.given_checked += sum(number < len(self._given) for number in numbers)
        self.judged += judged

    def problem(self) -> str:
        """Why this test is no pass, whatever the others have checked."""
        name = self.test.name
        if self.error:
            return f"The strategy of {name} {self.error}"
        if name and not self.judged:
            return f"Nothing was checked by {name}: its cases are unsupported, or time ran out."
        if self._wasted_in_a_row >= EXHAUSTED and not self.test.has_strategy:
            return (
                f"The generator gave nothing new after {counted(len(self._digests), 'program')}. "
                "Allow more ops, dtypes or layouts, or upgrade Hypothesis."
            )
        return ""
