"""The inputs to try: each change alone, the most telling first, and then random mixtures."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence

from fusecheck.check.kernel.layouts import GRADIENT_LAYOUTS, LAYOUTS
from fusecheck.check.kernel.trial import (
    EARLIER,
    FORWARD_ONLY,
    OUTPUT_GRADIENT,
    Aspect,
    Change,
    Plan,
    Size,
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
        self._layouts = [_to_all("layout", name, plan.layouts) for name in LAYOUTS]
        self._values = [_to_all("values", kind, plan.values) for kind in KINDS]
        self._dtypes: list[Changes] = [(Change("dtype", "", dtype),) for dtype in plan.dtypes]
        backward = [Change("layout", OUTPUT_GRADIENT, name) for name in GRADIENT_LAYOUTS]
        others = [(change,) for change in (*backward, FORWARD_ONLY) if plan.has_gradients]
        near = _resized([(size,) for size in plan.sizes], _near)
        # A pass needs all of these to have been tried.
        self.core = _in_turn(
            [(EARLIER,), *near], self._layouts, self._values, [*self._dtypes, *others]
        )

    def sweep(self, refuses: Callable[[Size], bool]) -> Iterator[Changes]:
        """`refuses` says whether the kernel has refused to let a size change alone."""
        yield from self.core
        plan = self._plan
        # A kernel may need sizes to stay equal that the reference does not.
        tied = [size for size in plan.sizes if refuses(size)]
        sets = [(size,) for size in plan.sizes] + [
            some
            for count in range(2, len(tied) + 1)
            for some in itertools.combinations(tied, count)
            if len({size.example for size in some}) == 1
        ]
        # Long sums of like terms show an accumulator that is too narrow.
        hard = [
            (*dtype, *_to_all("values", kind, plan.values), *sizes)
            for kind in ("positive", "large")
            for dtype in [(), *self._dtypes]
            for sizes in _resized(sets, lambda usual: _LONG[-1:])
        ]
        long = _resized(sets, lambda usual: (*_near(usual), *_LONG))
        alone = [(change,) for each in (*self._layouts, *self._values) for change in each]
        rest = _in_turn([*long, *hard], alone, _resized(sets, lambda usual: _SIZES))
        yield from (changes for changes in rest if changes not in self.core)

    def mixtures(self, working: Iterable[Changes]) -> Iterator[Changes]:
        """Of changes that work alone."""
        choices: dict[tuple[str, ...], list[Changes]] = {}
        for changes in working:
            key = changes[0].aspect, *(change.target for change in changes)
            choices.setdefault(key, []).append(changes)
        draw = self._random
        while True:
            shares = {key[0]: draw.choice((0, 0.3, 0.7, 1)) for key in choices}
            chosen = [each for key, each in choices.items() if draw.random() < shares[key[0]]]
            yield Trial().plus(*itertools.chain(*map(draw.choice, chosen))).changes

    def trial(self, changes: Changes) -> Trial:
        """With new values. The longest size that was asked for is paid for by the others."""
        trial = Trial(changes, self._random.randrange(1, 2**31))
        spared = max(trial.of("size").values(), default=0)
        while self._load(trial) > 1:
            sizes = self._plan.sizes_in(trial)
            if (longest := max({*sizes.values()} - {spared}, default=0)) < 4:
                break
            names = (name for name, size in sizes.items() if size == longest)
            trial = trial.plus(*(Change("size", name, longest // 2) for name in names))
        return trial

    def _load(self, trial: Trial) -> float:
        plan, usual = self._plan, Trial()
        return max(
            plan.elements(trial) / max(_MOST_ELEMENTS, 2 * plan.elements(usual)),
            plan.work(trial) / max(_MOST_WORK, 4 * plan.work(usual)),
        )

    def is_too_large(self, trial: Trial) -> bool:
        return self._load(trial) > 4


def _near(usual: int) -> tuple[int, ...]:
    return usual + 1, 1, usual - 1, 2 * usual, 0


def _to_all(aspect: Aspect, value: str, choices: dict[str, tuple[str, ...]]) -> Changes:
    return tuple(Change(aspect, name, value) for name in choices if value in choices[name])


def _resized(
    sets: Sequence[Sequence[Size]], values: Callable[[int], tuple[int, ...]]
) -> list[Changes]:
    def each(sizes: Sequence[Size]) -> list[Changes]:
        others = (value for value in values(sizes[0].usual) if value != sizes[0].usual)
        return [tuple(Change("size", size.name, value) for size in sizes) for value in others]

    return _in_turn(*map(each, sets))


def _in_turn(*lists: Sequence[Changes]) -> list[Changes]:
    return list(dict.fromkeys(filter(None, itertools.chain(*itertools.zip_longest(*lists)))))
