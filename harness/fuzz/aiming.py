"""Spending a run on the places of its aim: which programs lie near each, and what they showed."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from fusecheck.change.aim import Aim
from fusecheck.change.hunks import Hunk
from fusecheck.execution.probes import file_of, function_of
from fusecheck.fuzz.corpus import Corpus
from fusecheck.fuzz.tasks import Differs
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Aimed, Totals
from fusecheck.ops.source import function_source

# Of a place's parents: programs whose code differs, and those that were the first to reach its
# lines, its function or its file.
_WEIGHTS = (12, 6, 3, 1)
_DIFFERING_KEPT = 32
# The corpus is looked through again once it has grown by this much signal.
_STALE_AFTER = 20


@dataclass
class _Place:
    hunk: Hunk
    shown: Aimed
    differing: list[Case] = field(default_factory=list)
    # Keys of the corpus, the closest first.
    rings: tuple[list[str], ...] = ()


class Aiming:
    def __init__(self, aim: Aim, corpus: Corpus, totals: Totals) -> None:
        self._corpus, self._indexed = corpus, -_STALE_AFTER
        self._places = [_Place(hunk, _shown(hunk, hunk in aim.hunks)) for hunk in aim.places]
        totals.aimed = tuple(place.shown for place in self._places)

    def closeness(self) -> Counter[str]:
        """For the corpus's entries. One of few that reach a place is worth more."""
        self._index()
        found = Counter[str]()
        for place in self._places:
            for weight, keys in zip((10**4, 10**2, 1), place.rings, strict=True):
                found.update(dict.fromkeys(keys, weight + weight // (len(keys) or 1)))
        return found

    def _index(self) -> None:
        holders = self._corpus.holders
        if len(holders) < self._indexed + _STALE_AFTER:
            return
        self._indexed, near = len(holders), defaultdict[str, dict[str, None]](dict)
        for name, key in holders.items():
            near[function_of(name)][key] = near[file_of(name)][key] = None
        files = {place.hunk.file: list(near[place.hunk.file]) for place in self._places}
        for place in self._places:
            hunk = place.hunk
            probes = sorted(holders.keys() & (hunk.old_probes | hunk.new_probes))
            within = [key for function in sorted(hunk.functions) for key in near[function]]
            place.rings = ([*{holders[name]: None for name in probes}], within, files[hunk.file])

    def parent(self, choose: random.Random) -> Case | None:
        """Places take turns by chance. One that is blamed already gets few."""
        self._index()
        open_places = [place for place in self._places if place.differing or any(place.rings)]
        if not open_places:
            return None
        (place,) = choose.choices(open_places, [0.1 if p.shown.cause else 1 for p in open_places])
        pools: list[list[Case] | list[str]] = [place.differing, *place.rings]
        (pool,) = choose.choices(pools, [w * bool(p) for w, p in zip(_WEIGHTS, pools, strict=True)])
        chosen = pool[choose.randrange(len(pool))]
        return self._corpus.case(chosen) if isinstance(chosen, str) else chosen

    def note_touch(self, numbers: tuple[int, ...]) -> None:
        for number in numbers:
            self._places[number].shown.reached += 1

    def note_difference(self, differs: Differs) -> None:
        source = function_source(differs.case.program)
        for place in (self._places[number] for number in differs.places):
            shown = place.shown
            shown.changed += 1
            # A sample of them all, so that one family does not crowd out the others.
            slot = random.Random(shown.changed).randrange(shown.changed)
            if len(place.differing) < _DIFFERING_KEPT:
                place.differing.append(differs.case)
            elif slot < _DIFFERING_KEPT:
                place.differing[slot] = differs.case
            if not 0 < len(shown.example + shown.example_diff) < len(source + differs.diff):
                shown.example, shown.example_diff = source, differs.diff


def _shown(hunk: Hunk, is_change: bool) -> Aimed:
    function = min(hunk.functions, key=len, default="").partition(":")[2]
    is_observed = bool(hunk.old_probes or hunk.new_probes)
    return Aimed(hunk.file, hunk.line, function, hunk.diff, is_change, is_observed)
