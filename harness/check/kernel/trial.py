"""One input, as its differences from the example, and what came of it. Both cross processes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from fusecheck.ir.verdict import Failure

Aspect = Literal["layout", "size", "values", "dtype", "call"]
# slow: too slow to try or to finish. invalid: the reference or the precondition refuses it.
# differs: wrong on non-finite inputs, of which nothing was asked. lost: the process died, and not
# within the kernel.
Status = Literal["right", "wrong", "refused", "fell back", "differs", "slow", "invalid", "lost"]

OUTPUT_GRADIENT = "the output gradient"


class Change(NamedTuple):
    aspect: Aspect
    # The name of an input or of a size.
    target: str
    value: Any

    def __str__(self) -> str:
        if self.aspect == "size":
            return f"{self.target} = {self.value}"
        if self.aspect == "layout":
            return f"{self.target} is {self.value}"
        return f"{self.target} has {self.value} values" if self.target else str(self.value)


EARLIER = Change("call", "", "after a call with other values")
FORWARD_ONLY = Change("call", "", "without gradients")


@dataclass(frozen=True)
class Trial:
    changes: tuple[Change, ...] = ()
    # 0 keeps the example's own values, where its shapes are kept.
    seed: int = 0

    def of(self, aspect: Aspect) -> dict[str, Any]:
        return {c.target: c.value for c in self.changes if c.aspect == aspect}

    def plus(self, *changes: Change) -> "Trial":
        """A later change replaces an earlier one of the same thing."""
        merged = {c if c.aspect == "call" else c[:2]: c for c in (*self.changes, *changes)}
        return replace(self, changes=tuple(merged.values()))

    def without(self, *changes: Change) -> "Trial":
        return replace(self, changes=tuple(c for c in self.changes if c not in changes))


class Member(NamedTuple):
    """An input's axis, or with None an int argument, whose size is `factor * size + extra`."""

    name: str
    axis: int | None
    factor: int = 1
    extra: int = 0

    def __str__(self) -> str:
        return self.name + f".shape[{self.axis}]" * (self.axis is not None)


@dataclass(frozen=True)
class Size:
    """Sizes that vary together."""

    members: tuple[Member, ...]
    example: int
    # Its value unless a trial changes it. Less than the example's, if that is large.
    usual: int
    # The power of it with which the reference's largest tensor grows.
    degree: int = 1

    @property
    def name(self) -> str:
        first = self.members[0]
        return str(first) + f" / {first.factor}" * (first.factor != 1)


@dataclass(frozen=True)
class Plan:
    """What may vary."""

    sizes: tuple[Size, ...]
    shapes: dict[str, tuple[int, ...]]
    # By input: the layouts that it can have, and the kinds of values.
    layouts: dict[str, tuple[str, ...]]
    values: dict[str, tuple[str, ...]]
    dtypes: tuple[str, ...] = ()
    has_gradients: bool = False
    # Inputs that the reference only fills, and that the kernel may need to find zeroed.
    kept: frozenset[str] = frozenset()
    reference_device: str = "cpu"
    # The reference's weights that have gradients, and no namesake in the kernel.
    unmatched: tuple[str, ...] = ()
    # Weights, masks and integers whose elements are all equal, as they then stay.
    constant: tuple[str, ...] = ()

    @property
    def example(self) -> Trial:
        larger = (size for size in self.sizes if size.usual != size.example)
        return Trial(tuple(Change("size", size.name, size.example) for size in larger))

    def sizes_in(self, trial: Trial) -> dict[str, int]:
        return {size.name: size.usual for size in self.sizes} | trial.of("size")

    def lengths(self, trial: Trial) -> dict[tuple[str, int | None], int]:
        values = self.sizes_in(trial)
        return lengths_of((size, values[size.name]) for size in self.sizes)

    def elements(self, trial: Trial) -> int:
        """In the largest input."""
        return max(map(math.prod, resized(self.shapes, self.lengths(trial)).values()))

    def work(self, trial: Trial) -> int:
        values = self.sizes_in(trial)
        return math.prod(max(values[size.name], 1) ** size.degree for size in self.sizes)


def lengths_of(values: Iterable[tuple[Size, int]]) -> dict[tuple[str, int | None], int]:
    return {m[:2]: m.factor * value + m.extra for size, value in values for m in size.members}


def resized(
    shapes: dict[str, tuple[int, ...]], lengths: dict[tuple[str, int | None], int]
) -> dict[str, tuple[int, ...]]:
    return {
        name: tuple(lengths.get((name, axis), size) for axis, size in enumerate(shape))
        for name, shape in shapes.items()
    }


@dataclass(frozen=True)
class Outcome:
    status: Status
    failure: Failure | None = None
    # Why it was refused or is invalid.
    reason: str = ""
    # Of the results, if they were counted: elements, those decided, and the least decided one.
    elements: int = 0
    decided: int = 0
    vague: str = ""
    # Whether the process is of no more use.
    is_fatal: bool = False
