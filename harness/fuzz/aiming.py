"""Spending a run on the places of its aim: which programs lie near each, and what they showed."""

import random
from collections import defaultdict
from dataclasses import dataclass, field

from fusecheck.change.aim import Aim
from fusecheck.change.hunks import Hunk
from fusecheck.execution.probes import file_of, function_of
from fusecheck.fuzz.corpus import CANDIDATES, Corpus, likely_cheap
from fusecheck.fuzz.tasks import Differs
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Aimed, Totals
from fusecheck.ops.source import function_source

# How much an outcome says of a program: one in a place's own lines, its function or its file.
_NEARNESS = (30, 3, 0.01)
# Of a place's parents, once there are any: programs whose code differs.
_DIFFERING_SHARE = 0.6
_DIFFERING_KEPT = 32
# The corpus is looked through again once it has grown by this much signal, and one for each place.
_STALE_AFTER = 20


@dataclass
class _Place:
    hunk: Hunk
    shown: Aimed
    differing: list[Case] = field(default_factory=list)
    # By key of the corpus.
    nearness: dict[str, float] = field(default_factory=dict)


class Aiming:
    def __init__(self, aim: Aim, corpus: Corpus, totals: Totals) -> None:
        self._corpus, self._fresh_until = corpus, 0
        self._places = [_Place(hunk, _shown(hunk, hunk in aim.hunks)) for hunk in aim.places]
        totals.aimed = tuple(place.shown for place in self._places)

    @property
    def has_leads(self) -> bool:
        """Whether any program is known to lie near a place, or to get other code for it."""
        return any(place.differing or place.nearness for place in self._places)

    def closeness(self) -> dict[str, float]:
        """For the corpus's entries. Every place's nearest comes before any place's second."""
        self._index()
        found = defaultdict[str, float](float)
        for place in self._places:
            ranked = sorted(place.nearness, key=place.nearness.__getitem__, reverse=True)
            for rank, key in enumerate(ranked, 1):
                found[key] = max(found[key], 1 / rank)
        return found

    def _index(self) -> None:
        corpus = self._corpus
        if len(corpus.holders) < self._fresh_until:
            return
        self._fresh_until = len(corpus.holders) + _STALE_AFTER + len(self._places)
        names, in_file = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for name, key in corpus.holders.items():
            names[function_of(name)].append(name)
            in_file[file_of(name)].append(key)
        for place in self._places:
            hunk, (own, function, file) = place.hunk, _NEARNESS
            nearness = dict.fromkeys(in_file[hunk.file], file / (len(in_file[hunk.file]) or 1))
            for name in (name for each in sorted(hunk.functions) for name in names[each]):
                weight = own if hunk.is_reached({name}, {name}) else function
                # An outcome that few programs reach says more of each.
                for key in (keys := corpus.reachers(name)):
                    nearness[key] = nearness.get(key, 0) + weight / len(keys)
            place.nearness = nearness

    def parent(self, choose: random.Random) -> Case | None:
        """Places take turns by chance. One that is blamed already gets few."""
        self._index()
        open_places = [place for place in self._places if place.differing or place.nearness]
        if not open_places:
            return None
        (place,) = choose.choices(open_places, [0.1 if p.shown.cause else 1 for p in open_places])
        if place.differing and (not place.nearness or choose.random() < _DIFFERING_SHARE):
            return likely_cheap(choose, place.differing)
        keys = choose.choices([*place.nearness], [*place.nearness.values()], k=CANDIDATES)
        return likely_cheap(choose, map(self._corpus.case, keys))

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
