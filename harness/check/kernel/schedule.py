"""The inputs to try: each change alone, the most telling first, and then random mixtures."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence

from fusecheck.check.kernel.layouts import GRADIENT_LAYOUTS, LAYOUTS
from fusecheck.check.kernel.trial import (
    EARLIER,
    FORWARD_ONLY,
    OUTPUT_GRADIENT,
    Aspect,
    Change,
    Plan,
    Trial,
)
from fusecheck.check.kernel.values import KINDS

Changes = tuple[Change, ...]

_MOST_ELEMENTS = 2**17
_MOST_WORK = 2**22
# Just past the usual widths of tiles, so that a loop takes one more turn and that has a tail.
_LONG = (129, 1025, 4097)
_SIZES = (
    *(2, 3, 5, 7, 8, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 96, 100, 127, 128, 255, 256, 257),
    *(511, 512, 513, 768, 1000, 1024, 2048, 2049, 4096, 8193, 16385),
)


class Schedule:
    def __init__(self, plan: Plan, seed: int) -> None:
        self._plan, self._random = plan, random.Random(seed)
        layouts = [self._to_all("layout", name, plan.layouts) for name in LAYOUTS]
        values = [self._to_all("values", kind, plan.values) for kind in KINDS]
        others: list[Changes] = [(Change("dtype", "", dtype),) for dtype in plan.dtypes]
        if plan.has_gradients:
            others += [(Change("layout", OUTPUT_GRADIENT, name),) for name in GRADIENT_LAYOUTS]
            others.append((FORWARD_ONLY,))
        near = self._sizes(lambda n: (n + 1, 1, n - 1, 2 * n, 0))
        # A pass needs all of these to have been tried.
        self.core = _in_turn([(EARLIER,), *near], layouts, values, others)
        # Long sums of like terms show an accumulator that is too narrow.
        long = self._sizes(lambda n: _LONG)
        dtypes = [(), *others[: len(plan.dtypes)]]
        hard = [self._to_all("values", kind, plan.values) for kind in ("positive", "large")]
        mixed = [
            (*d, *v, *s) for s in self._sizes(lambda n: _LONG[-1:]) for d in dtypes for v in hard
        ]
        alone = [(change,) for each in (*layouts, *values) for change in each]
        rest = _in_turn([*long, *mixed], alone, self._sizes(lambda n: _SIZES))
        self._rest = [changes for changes in rest if changes not in self.core]

    @staticmethod
    def _to_all(aspect: Aspect, value: str, choices: dict[str, tuple[str, ...]]) -> Changes:
        return tuple(Change(aspect, name, value) for name in choices if value in choices[name])

    def _sizes(self, values: Callable[[int], tuple[int, ...]]) -> list[Changes]:
        each = (
            [(Change("size", size.name, n),) for n in values(size.usual) if n != size.usual]
            for size in self._plan.sizes
        )
        return _in_turn(*each)

    def sweep(self) -> Iterator[tuple[Changes, Trial]]:
        """The changes under test, each with a trial that has them."""
        for changes in (*self.core, *self._rest):
            yield changes, self._trial(changes)

    def mixtures(self, works: Callable[[Change], bool]) -> Iterator[tuple[Changes, Trial]]:
        """Of the changes that work alone."""
        choices: dict[tuple[str, str], list[Change]] = {}
        for change in dict.fromkeys(itertools.chain(*self.core, *self._rest)):
            if works(change):
                choices.setdefault(change[:2], []).append(change)
        while True:
            shares = {aspect: self._random.choice((0, 0.3, 0.7, 1)) for aspect, _ in choices}
            chosen = [
                each for key, each in choices.items() if self._random.random() < shares[key[0]]
            ]
            changes = tuple(map(self._random.choice, chosen))
            yield changes, self._trial(changes)

    def _trial(self, changes: Changes) -> Trial:
        """One long size is paid for by the others."""
        plan, trial = self._plan, Trial(changes, self._random.randrange(1, 2**31))
        asked, usual = trial.of("size"), Trial()
        most_elements = max(_MOST_ELEMENTS, 2 * plan.elements(usual))
        most_work = max(_MOST_WORK, 4 * plan.work(usual))
        while plan.elements(trial) > most_elements or plan.work(trial) > most_work:
            sizes = plan.sizes_in(trial)
            spared = max(asked, key=asked.__getitem__)
            others = {name: n for name, n in sizes.items() if name != spared and n > 3}
            if not others:
                break
            name = max(others, key=others.__getitem__)
            trial = trial.plus(Change("size", name, others[name] // 2))
        return trial

    def is_too_large(self, trial: Trial) -> bool:
        plan, usual = self._plan, Trial()
        is_large = plan.elements(trial) > 4 * max(_MOST_ELEMENTS, plan.elements(usual))
        return is_large or plan.work(trial) > 4 * max(_MOST_WORK, 2 * plan.work(usual))


def _in_turn(*lists: Sequence[Changes]) -> list[Changes]:
    return list(dict.fromkeys(filter(None, itertools.chain(*itertools.zip_longest(*lists)))))
