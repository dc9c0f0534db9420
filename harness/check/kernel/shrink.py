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
    # Two sizes that are equal in the example, if it passes while they stay so.
    unequal: tuple[str, ...] = ()
    # Whether it passes without gradients, and whether shrinking came to its end.
    needs_gradients: bool = False
    shrunk: bool = False
    confirmed: bool | None = None


def is_fatal(failure: Failure) -> bool:
    return failure.kind in ("crash", "timeout")


class _Shrinker:
    def __init__(self, runner: Runner, trial: Trial, failure: Failure) -> None:
        self._runner, self._plan, self._trial = runner, runner.plan, trial
        self._failures: dict[Trial, Failure | None] = {trial: failure}
        self._first, self._end = failure, time.monotonic() + _SECONDS

    def defect(self) -> Defect:
        self._drop_changes()
        needs, unequal = self._trial.changes, self._unequal()
        odd = [name for name, kinds in self._plan.layouts.items() if "contiguous" in kinds]
        plain = self._trial.plus(*(Change("layout", name, "contiguous") for name in odd))
        if not self._trial.of("layout") and not self._takes(plain):
            needs += tuple(Change("layout", name, "laid out as in the example") for name in odd)
        needs_gradients = False
        if self._plan.has_gradients and self._first.kind != "gradient":
            needs_gradients = not self._takes(self._trial.plus(FORWARD_ONLY))
        causes = [c for c in needs if c.aspect != "size" and c in self._trial.changes]
        is_done = self._reduce_sizes(causes, unequal)
        sizes = self._plan.sizes_in(self._trial)
        needs = tuple(c._replace(value=sizes[c.target]) if c.aspect == "size" else c for c in needs)
        failure = self._failures[self._trial] or self._first
        return Defect(self._trial, failure, needs, unequal, needs_gradients, is_done)

    def _fails(self, trial: Trial) -> bool:
        if trial not in self._failures:
            self._failures[trial] = self._runner.outcome(trial).failure
        failure, first = self._failures[trial], self._first
        return failure is not None and (
            (is_fatal(failure), failure.kind == "mutation")
            == (is_fatal(first), first.kind == "mutation")
        )

    def _takes(self, trial: Trial) -> bool:
        self._trial = trial if self._fails(trial) else self._trial
        return self._trial == trial

    def _drop_changes(self) -> None:
        for aspect in _ORDER:
            changes = [change for change in self._trial.changes if change.aspect == aspect]
            if not self._takes(self._trial.without(*changes)):
                for change in changes:
                    self._takes(self._trial.without(change))

    def _unequal(self) -> tuple[str, ...]:
        asked = self._trial.of("size")
        for size in (size for size in self._plan.sizes if [size.name] == [*asked]):
            for other in self._plan.sizes:
                both = self._trial.plus(Change("size", other.name, asked[size.name]))
                is_twin = other != size and other.example == size.example
                if is_twin and self._runner.outcome(both).status == "right":
                    return size.name, other.name
        return ()

    def _reduce_sizes(self, causes: list[Change], unequal: tuple[str, ...]) -> bool:
        """Whether it came to its end. The smaller input must still fail for the same `causes`."""
        before = None
        while before != self._trial:
            before, sizes = self._trial, self._plan.sizes_in(self._trial)
            equal = [tuple(name for name in sizes if sizes[name] == n) for n in sizes.values()]
            sets = dict.fromkeys([*equal, *((name,) for name in sizes)])
            for names in sorted(sets, key=lambda names: -sizes[names[0]]):
                size = min(self._plan.sizes_in(self._trial)[name] for name in names)
                powers = (2**n + extra for n in range(2, size.bit_length()) for extra in (0, 1))
                for smaller in (n for n in (1, 2, 3, *powers) if n < size):
                    if time.monotonic() > self._end or self._runner.is_spent:
                        return False
                    trial = self._trial.plus(*(Change("size", name, smaller) for name in names))
                    if len({self._plan.sizes_in(trial)[name] for name in unequal}) == 1:
                        continue
                    if self._fails(trial) and not (causes and self._fails(trial.without(*causes))):
                        self._trial = trial
                        break
        return True


def shrunk(runner: Runner, trial: Trial, failure: Failure) -> Defect:
    return _Shrinker(runner, trial, failure).defect()
