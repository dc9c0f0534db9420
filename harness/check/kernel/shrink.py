"""Taking a failing input down to the changes that matter, and then to its smallest sizes."""

import time
from dataclasses import dataclass

from fusecheck.check.kernel.runner import Runner
from fusecheck.check.kernel.trial import FORWARD_ONLY, Change, Trial
from fusecheck.ir.verdict import Failure

_SECONDS = 8.0
_ORDER = ("call", "values", "layout", "dtype", "size")


@dataclass(frozen=True)
class Defect:
    trial: Trial
    failure: Failure
    # The changes without which it passes.
    needs: tuple[Change, ...]
    # Whether it passes without a backward pass, and whether shrinking came to its end.
    in_backward: bool = False
    shrunk: bool = False
    confirmed: bool | None = None


class _Shrinker:
    def __init__(self, runner: Runner, trial: Trial, failure: Failure) -> None:
        self._runner, self.trial, self.failure = runner, trial, failure
        self._end, self.is_cut_short = time.monotonic() + _SECONDS, False
        self._tried = {trial}

    def fails(self, trial: Trial, hurried: bool = True) -> bool:
        """If so, `trial` takes the place of the last."""
        if trial in self._tried:
            return trial == self.trial
        if hurried and time.monotonic() > self._end:
            self.is_cut_short = True
            return False
        self._tried.add(trial)
        failure = self._runner.outcome(trial).failure
        if not failure or is_fatal(failure) != is_fatal(self.failure):
            return False
        self.trial, self.failure = trial, failure
        return True

    def drop_changes(self) -> None:
        for aspect in _ORDER:
            changes = [change for change in self.trial.changes if change.aspect == aspect]
            # With no change left, it would be the input that has passed.
            is_all = len(changes) == len(self.trial.changes) and is_fatal(self.failure)
            if changes and (is_all or not self.fails(self.trial.without(*changes), hurried=False)):
                for change in changes if len(changes) > 1 else ():
                    if len(self.trial.changes) > 1:
                        self.fails(self.trial.without(change), hurried=False)

    def reduce_sizes(self) -> None:
        before = None
        while before != self.trial:
            before = self.trial
            sizes = self._runner.plan.sizes_in(self.trial)
            equal = {tuple(n for n in sizes if sizes[n] == size): 0 for size in sizes.values()}
            for names in sorted(equal | {(name,): 0 for name in sizes}, key=lambda n: -sizes[n[0]]):
                size = min(self._runner.plan.sizes_in(self.trial)[name] for name in names)
                powers = (2**n + extra for n in range(2, size.bit_length()) for extra in (0, 1))
                for smaller in (n for n in (1, 2, 3, *powers) if n < size):
                    if self.fails(self.trial.plus(*(Change("size", n, smaller) for n in names))):
                        break


def is_fatal(failure: Failure) -> bool:
    return failure.kind in ("crash", "timeout")


def shrunk(runner: Runner, trial: Trial, failure: Failure) -> Defect:
    shrinker = _Shrinker(runner, trial, failure)
    shrinker.drop_changes()
    needs, in_backward = shrinker.trial.changes, False
    if runner.plan.has_gradients and failure.kind != "gradient":
        in_backward = not shrinker.fails(shrinker.trial.plus(FORWARD_ONLY), hurried=False)
    shrinker.reduce_sizes()
    sizes = runner.plan.sizes_in(shrinker.trial)
    needs = tuple(c._replace(value=sizes[c.target]) if c.aspect == "size" else c for c in needs)
    is_shrunk = not (shrinker.is_cut_short or runner.is_spent)
    return Defect(shrinker.trial, shrinker.failure, needs, in_backward, is_shrunk)
