"""The search for inputs on which a kernel is wrong, and the tally of all that it tried."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from fusecheck.check.kernel.runner import Runner
from fusecheck.check.kernel.schedule import Changes, Schedule
from fusecheck.check.kernel.shrink import Defect, is_fatal, shrunk
from fusecheck.check.kernel.trial import EARLIER, Aspect, Change, Outcome, Size, Status, Trial
from fusecheck.errors import UsageError
from fusecheck.ir.verdict import Failure

DEFAULT_INPUTS = 500
DEFAULT_SECONDS = 18.0
# Without a limit from the user, the core of the sweep may take this long.
_CORE_SECONDS = 180.0
_LARGEST_EXAMPLE = 2**25
_MOST_DEFECTS = 6
_SLOW_SECONDS = 4.0
JUDGED: tuple[Status, ...] = ("right", "wrong", "refused", "fell back")


@dataclass(frozen=True)
class Budget:
    seconds: float | None = None
    inputs: int | None = None
    # For one input.
    timeout: float | None = None

    def __post_init__(self) -> None:
        for name, amount in vars(self).items():
            is_number = isinstance(amount, int | float) and 0 < amount < float("inf")
            if amount is not None and not is_number:
                raise UsageError(f"{name} must be above 0 and finite, not {amount!r}.")

    def is_spent(self, seconds: float, inputs: int, in_core: bool) -> bool:
        if self.seconds or self.inputs:
            return seconds >= (self.seconds or seconds + 1) or inputs >= (self.inputs or inputs + 1)
        return (
            seconds >= (_CORE_SECONDS if in_core else DEFAULT_SECONDS) or inputs >= DEFAULT_INPUTS
        )


class Search:
    def __init__(self, runner: Runner, seed: int, budget: Budget) -> None:
        self.runner, self.plan, self._budget = runner, runner.plan, budget
        self._schedule = Schedule(self.plan, seed)
        self.counts = Counter[Status]()
        # What came of each change that was tried alone, and of the mixtures.
        self.alone: dict[Changes, Outcome] = {}
        self.mixed = Counter[Status]()
        self.example: Outcome | None = None
        self.usual = Outcome("slow")
        self.defects: list[Defect] = []
        self.losses: list[str] = []
        self.untried = list(self._schedule.core)
        self._ceilings: dict[str, int] = {}
        self._explained: list[tuple[set[tuple[Aspect, str]], Failure]] = []

    def run(self, confirm: Callable[[Defect], bool] | None) -> Iterator[Defect]:
        """`confirm` says whether a defect shows in a fresh process."""
        began, idle = time.monotonic(), 0
        for changes, trial in self._trials():
            judged = self.counts["right"] + self.counts["wrong"]
            seconds = time.monotonic() - began
            if (
                self._budget.is_spent(seconds, judged, bool(self.untried and not self.defects))
                or idle > DEFAULT_INPUTS
            ):
                return
            outcome = self._outcome(changes, trial)
            idle = 0 if outcome.status in ("right", "wrong") else idle + 1
            self._note(changes, trial, outcome)
            failure = outcome.failure
            is_new = failure and not self._is_explained(trial, failure)
            if failure and is_new and (defect := self._defect(trial, failure, confirm)):
                self.defects.append(defect)
                yield defect
            if self.runner.is_spent or len(self.defects) >= _MOST_DEFECTS:
                return

    def _trials(self) -> Iterator[tuple[Changes | None, Trial]]:
        """Each with the changes that it tests alone, if it does."""
        example = self.plan.example
        yield (), Trial()
        if example.changes and self.plan.elements(example) <= _LARGEST_EXAMPLE:
            yield (), example
        if self.usual.failure and is_fatal(self.usual.failure):
            return
        schedule = self._schedule
        # What fails on the plainest input fails on most, so there is little more to learn.
        sweep = schedule.sweep(self._refuses) if self.usual.status == "right" else schedule.core
        yield from ((changes, schedule.trial(changes)) for changes in sweep)
        if not self.defects and self.usual.status == "right":
            working = [c for c, each in self.alone.items() if each.status in ("right", "differs")]
            yield from ((None, schedule.trial(changes)) for changes in schedule.mixtures(working))

    def _refuses(self, size: Size) -> bool:
        doubled = self.alone.get((Change("size", size.name, 2 * size.usual),))
        is_tied = any(size.name in defect.unequal for defect in self.defects)
        return is_tied or (doubled is not None and doubled.status == "refused")

    def _outcome(self, changes: Changes | None, trial: Trial) -> Outcome:
        sizes = trial.of("size")
        if changes != ():
            is_long = any(n > self._ceilings.get(name, n) for name, n in sizes.items())
            if is_long or self._schedule.is_too_large(trial) or self.runner.is_too_slow(trial):
                return Outcome("slow")
        # Each hang costs its time limit, and each crash a process.
        if any(is_fatal(d.failure) and set(d.needs) <= set(trial.changes) for d in self.defects):
            return Outcome("slow")
        began = time.monotonic()
        outcome = self.runner.outcome(trial)
        # Where the size sets the block's, compiling takes longer and longer.
        is_slow = time.monotonic() - began > _SLOW_SECONDS or outcome.status == "slow"
        for change in changes if changes and is_slow else ():
            if (
                change.aspect == "size"
                and change.value > 2 * self.plan.sizes_in(Trial())[change.target]
            ):
                self._ceilings[change.target] = change.value - 1
        return outcome

    def _note(self, changes: Changes | None, trial: Trial, outcome: Outcome) -> None:
        self.counts[outcome.status] += 1
        if outcome.status == "lost":
            self.losses.append(outcome.reason)
        if trial == self.plan.example:
            self.example = outcome
        if trial == Trial():
            self.usual = outcome
        elif changes and len({change.aspect for change in changes}) == 1:
            self.alone[changes] = outcome
        elif changes != ():
            self.mixed[outcome.status] += 1
        if changes in self.untried:
            self.untried.remove(changes)

    def _is_explained(self, trial: Trial, failure: Failure) -> bool:
        changed = {change[:2] for change in trial.changes}
        return any(
            needs <= changed and (is_fatal(known) or not is_fatal(failure))
            for needs, known in self._explained
        )

    def _defect(
        self, trial: Trial, failure: Failure, confirm: Callable[[Defect], bool] | None
    ) -> Defect | None:
        """None if it comes down to an earlier one."""
        small = shrunk(self.runner, trial, failure)
        is_old = self._is_explained(Trial(small.needs), small.failure)
        is_old = is_old or self._key(small) in map(self._key, self.defects)
        needs = {change[:2] for change in small.needs} & {change[:2] for change in trial.changes}
        self._explained.append((needs, small.failure))
        self._explained += [({("size", name)}, small.failure) for name in small.unequal]
        if is_old or not confirm:
            return None if is_old else small
        # A kernel that keeps state has seen many calls here, and will have seen none there.
        stale = replace(small, trial=small.trial.plus(EARLIER), needs=(*small.needs, EARLIER))
        forms = dict.fromkeys([small, stale, Defect(trial, failure, trial.changes)])
        found = next(filter(confirm, forms), None)
        return replace(found or small, confirmed=found is not None)

    def _key(self, defect: Defect) -> object:
        """Whichever size it was found by, a lost tail shrinks to one input."""
        others = {change for change in defect.needs if change.aspect != "size"}
        return others, self.plan.sizes_in(defect.trial), defect.failure.kind
