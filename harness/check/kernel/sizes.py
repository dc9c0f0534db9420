"""Working out which sizes of an example go together, by what the reference accepts."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from fusecheck.check.kernel.inputs import Lengths, is_size
from fusecheck.check.kernel.subject import Subject
from fusecheck.check.kernel.trial import Member, Size, lengths_of, resized

# Most inputs are kept below this, however large the example is.
USUAL_ELEMENTS = 2**15
_LEAST_REDUCED = 16
_MOST_SUBSETS = 200

# The elements of the reference's largest tensor, or None if it refuses those sizes.
Probe = Callable[[Lengths], int | None]


class _Sizes:
    """Equal sizes start as one. Those that cannot change alone are joined, and the rest split."""

    def __init__(self, subject: Subject, probe: Probe) -> None:
        self._probe, self._pinned = probe, subject.pinned_axes
        self._shapes = {name: tuple(x.shape) for name, x in subject.tensors.items()}
        equal: dict[int, list[Member]] = {}
        for name, shape in self._shapes.items():
            for axis, size in enumerate(shape):
                equal.setdefault(size, []).append(Member(name, axis))
        for name, leaf in zip(subject.names, subject.leaves, strict=True):
            if is_size(leaf) and leaf in equal:
                equal[leaf].append(Member(name, None))
        # An axis of size 1 may be there to be broadcast, so the reference cannot tell.
        self._sizes = [Size(tuple(members), n, n) for n, members in equal.items() if n > 1]

    def found(self) -> tuple[Size, ...]:
        self._reduce()
        self._sizes = [part for size in self._sizes for part in self._parts(size)]
        stuck = [size for size in self._sizes if not self._varies(size)]
        self._sizes = [s for s in self._sizes if s not in stuck or s.usual != s.example]
        for count in (2, 3, 4):
            for some in itertools.islice(itertools.combinations(stuck, count), _MOST_SUBSETS):
                is_open = all(size in stuck and size.usual == size.example for size in some)
                if is_open and (joined := next(filter(self._varies, _joined(some)), None)):
                    self._sizes.append(joined)
                    stuck = [size for size in stuck if size not in some]
        self._reduce()
        order = [*self._shapes]
        sizes = [replace(size, degree=self._degree(size)) for size in self._sizes]
        return tuple(sorted(sizes, key=lambda s: (order.index(s.members[0].name), s.name)))

    def _lengths(self) -> Lengths:
        return lengths_of((size, size.usual) for size in self._sizes)

    def _tried(self, size: Size, value: int) -> int | None:
        if any(member[:2] in self._pinned for member in size.members):
            return None
        return self._probe(self._lengths() | lengths_of([(size, value)]))

    def _takes(self, size: Size, *values: int) -> bool:
        # At 1, whatever goes with it would be broadcast.
        return any(self._tried(size, value) is not None for value in values if value > 1)

    def _varies(self, size: Size) -> bool:
        """One neighbour alone proves nothing, as a half of 15 is rounded to one of 16."""
        return self._takes(size, size.usual // 2, 2 * size.usual) or self._varies_freely(size)

    def _varies_freely(self, size: Size) -> bool:
        usual = size.usual
        shrinks = usual == 2 or self._takes(size, usual // 2, usual - 1)
        return shrinks and self._takes(size, 2 * usual, usual + 1)

    def _reduce(self) -> None:
        """Halve the longest sizes until the inputs are small, as far as the reference allows."""
        sizes, stuck = self._sizes, set[int]()
        while True:
            wanted = {place: size.usual for place, size in enumerate(sizes)}
            while self._elements(wanted) > USUAL_ELEMENTS:
                free = [p for p in wanted if p not in stuck and wanted[p] >= 2 * _LEAST_REDUCED]
                if not free:
                    break
                longest = max(free, key=wanted.__getitem__)
                wanted[longest] = 1 << (wanted[longest] - 1).bit_length() - 1
            cuts = [place for place in wanted if wanted[place] != sizes[place].usual]
            if not cuts:
                return
            place = max(cuts, key=lambda p: sizes[p].usual / wanted[p])
            if self._tried(sizes[place], wanted[place]) is None:
                stuck.add(place)
            else:
                sizes[place] = replace(sizes[place], usual=wanted[place])

    def _elements(self, values: dict[int, int]) -> int:
        lengths = lengths_of((self._sizes[place], value) for place, value in values.items())
        return max(map(math.prod, resized(self._shapes, lengths).values()))

    def _parts(self, size: Size) -> Iterator[Size]:
        """The smallest sets of its members that can both grow and shrink alone, and the rest."""
        rest, tries = list(size.members), 0
        numbers = [replace(size, members=(m,)) for m in rest if m.axis is None]
        # If the reference ignores a number, nothing tells which axes the kernel takes it for.
        if not any(self._varies_freely(number) for number in numbers):
            for count in range(1, len(rest)):
                for some in itertools.combinations(tuple(rest), count):
                    if tries < _MOST_SUBSETS and set(some) < set(rest):
                        tries += 1
                        if self._varies_freely(part := replace(size, members=some)):
                            rest = [member for member in rest if member not in some]
                            yield part
        yield replace(size, members=tuple(rest))

    def _degree(self, size: Size) -> int:
        once, twice = (self._tried(size, times * size.usual) for times in (2, 4))
        return 2 if once and twice and twice > 3 * once else 1


def _joined(sizes: tuple[Size, ...]) -> Iterator[Size]:
    """As multiples of one size, like d and 3 * d, or at a fixed distance, like n and n + 1."""
    sizes = tuple(sorted(sizes, key=lambda size: size.example))
    unit, least = math.gcd(*(size.example for size in sizes)), sizes[0].example
    if unit > 1:
        scaled = (m._replace(factor=s.example // unit) for s in sizes for m in s.members)
        yield Size(tuple(scaled), unit, unit)
    moved = (m._replace(extra=s.example - least) for s in sizes for m in s.members)
    yield Size(tuple(moved), least, least)


def free_sizes(subject: Subject, probe: Probe) -> tuple[Size, ...]:
    return _Sizes(subject, probe).found()
