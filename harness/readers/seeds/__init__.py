"""Seeds: programs harvested from the installed torch's test databases and Inductor's patterns.

Importing those changes torch's and Hypothesis's global settings, and some eager kernels crash on
odd operands. So call `seed_case` only in a process of its own.
"""

import contextlib
import functools
import random
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from fusecheck.errors import InvalidCase, UsageError
from fusecheck.ir.case import Case
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.readers.seeds import modules, named_ops, opinfo, patterns, search_functions
from fusecheck.readers.seeds.seed import Seed, Turn
from fusecheck.rewrite.decompose import plainly_spelled
from fusecheck.strategies import graph_changes, input_changes
from fusecheck.strategies.campaign import set_among_ops
from fusecheck.strategies.choices import Details
from fusecheck.strategies.constructs import checkable
from fusecheck.strategies.examples import examples
from fusecheck.strategies.parent import Parent, fits

Kind = Callable[[], Sequence[Seed]]

# One round of turns. A kind is listed as often as suits its number of seeds.
KINDS: tuple[Kind, ...] = (
    *(patterns.seeds, opinfo.seeds, search_functions.seeds, opinfo.seeds),
    *(modules.seeds, opinfo.seeds, patterns.seeds, opinfo.seeds),
)


def seed_case(seed: int, turn: int, vocabulary: Vocabulary) -> Case | None:
    """The kinds take turns, and within each its seeds. None if this one gives no case.

    Each time that a seed comes round, it gives its next sample.
    """
    if not (case := lone_case(seed, turn, vocabulary)):
        return None
    choose = Details(f"{seed}/{turn}/setting")
    # A pattern is matched as it stands, and its near misses are the variations' job.
    is_free = not _place(seed, turn, vocabulary)[0].is_pattern
    way = choose.weighted({"alone": 5, "among ops": 3 * is_free, "spliced": 2 * is_free})
    if way == "among ops":
        with contextlib.suppress(UsageError, InvalidCase):
            return examples(set_among_ops(vocabulary, case), seed, turn)[-1]
    changes = {
        input_changes.gradients: vocabulary.gradient_share,
        input_changes.symbolic_sizes: vocabulary.symbolic_share,
    }
    if way == "spliced" and (other := lone_case(seed + 1, turn, vocabulary)):
        case = Parent(choose, vocabulary, case, other).changed(graph_changes.spliced) or case
    for change in (change for change, share in changes.items() if choose.chance(share)):
        case = Parent(choose, vocabulary, case).changed(change) or case
    return case


def lone_case(seed: int, turn: int, vocabulary: Vocabulary) -> Case | None:
    """This turn's seed, with nothing around it."""
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
        source, visit = _place(seed, turn, vocabulary)
        choose = Details(f"{seed}/{turn}")
        torch.manual_seed(choose.seed())
        try:
            case = source.make(Turn(choose, vocabulary.dtypes, seed, visit))
        except Exception:
            # torch's samples and modules raise anything, and one that does costs this turn alone.
            return None
    if case and "spellings" not in vocabulary.features:
        case = plainly_spelled(case)
    if not (case and fits(vocabulary, case)):
        return None
    switches = tuple(s.name for s in vocabulary.switches if s.name == source.switch)
    try:
        # A composite such as svd_lowrank draws numbers.
        return checkable(
            vocabulary, replace(case, options=replace(case.options, switches=switches))
        )
    except InvalidCase:
        return None


def _place(seed: int, turn: int, vocabulary: Vocabulary) -> tuple[Seed, int]:
    """Whose turn it is, and how many it has had."""
    seeds: Sequence[Seed]
    if names := sorted(vocabulary.seeded_ops):
        rounds, place = divmod(turn, len(names))
        seeds = named_ops.seeds(names[place])
    else:
        rounds, place = divmod(turn, len(KINDS))
        kind = KINDS[place]
        seeds, rounds = kind(), rounds * KINDS.count(kind) + KINDS[:place].count(kind)
    visit, position = divmod(rounds, len(seeds))
    return seeds[_order(seed, len(seeds))[position]], visit


@functools.cache
def _order(seed: int, count: int) -> list[int]:
    return random.Random(seed).sample(range(count), count)
