"""Triggers: a known issue's shrunk case as a subgraph to look for in other programs.

Features alone are too broad for this, since most programs have a slice and a pointwise op
somewhere. Whatever shrinking left in the case is needed: its wiring, ranks, layouts and dtypes.
"""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from fusecheck.eager.trace import Trace, trace
from fusecheck.ir.case import Call, Case, Node, Operand
from fusecheck.ir.layout import Layout, layout_traits
from fusecheck.ir.signature import WRONG_DATA, Signature
from fusecheck.ops import OPS
from fusecheck.rewrite.candidate import valid_case
from fusecheck.triage.features import (
    ANY_OP,
    GLUE,
    dtype_feature,
    family_feature,
    has_particular_data,
    inner_features,
    input_features,
    node_features,
    op_feature,
    size_features,
    whole_case_features,
)

_RETURNED = "returned"
# A defect whose case needs more axes mostly shows with these too, in longer programs.
_TELLING_RANK = 2
# The plain stand-in of any pointwise op.
_STAND_IN = "op:neg"
# Families whose ops come down to the same few primitives, and so meet the same asserts.
_LOWERED_ALIKE = ("any:index", "any:scan")
_SUMMING = ("reduction", "matmul")


@dataclass(frozen=True)
class Site:
    """A node, with the traits of its operands and result at that point of one call."""

    node: Node
    kinds: frozenset[str]
    operands: tuple[frozenset[str], ...]
    result: frozenset[str]
    # For each operand: itself, and the values that reach it through pointwise ops alone.
    sources: tuple[tuple[Operand, ...], ...]


def sites_of(case: Case, call: Call) -> list[Site]:
    program, infos = case.program, trace(case.program, call)
    users, written = program.users(), set[str]()
    # The values that eager packs, but in which a compiler may keep an axis expanded.
    expanded = set[str]()
    sources: dict[Operand, tuple[Operand, ...]] = {}

    def traits(name: Operand) -> frozenset[str]:
        if not isinstance(name, str) or name not in infos:
            return frozenset()
        info = infos[name]
        found = set(_tensor_traits(info.layout, info.dtype))
        found.update(["expanded"] * (name in expanded or info.root in expanded & written))
        found.update(["overwritten"] * (info.root in written))
        found.update([_RETURNED] * (name in program.outputs and name in users))
        return frozenset(found)

    sites = []
    for node in program.nodes:
        reaching = [
            sources.get(arg, (arg,)) if isinstance(arg, str) else (arg,) for arg in node.args
        ]
        operands = list(map(traits, node.args))
        for position, each in enumerate(reaching):
            # Eager packs a pointwise op's result, where a compiler keeps its axes expanded.
            operands[position] |= {"expanded"} & set().union(*map(traits, each))
        for position, name in zip(node.written_positions, node.written, strict=True):
            # A store goes to the whole of its target's base.
            base = infos[name].root
            reaching[position] = (name, base)
            operands[position] = traits(base)
        stored = node.target if node.results else infos[node.target].root
        stays = _stays_expanded(node, infos, lambda name: "expanded" in traits(name))
        (expanded.add if stays else expanded.discard)(stored)
        result = traits(node.results[0]) if node.results else frozenset()
        kinds = frozenset({ANY_OP, *node_features(node), *inner_features(node)})
        sites.append(Site(node, kinds, tuple(operands), result, tuple(reaching)))
        if node.written:
            written.update(infos[name].root for name in node.written)
        elif OPS[node.op].elementwise:
            names = (name for each in reaching for name in each if isinstance(name, str))
            sources[node.target] = tuple(dict.fromkeys((node.target, *names)))
    return sites


@functools.lru_cache(maxsize=1024)
def _tensor_traits(layout: Layout, dtype: str) -> frozenset[str]:
    ranks = (f"rank {rank + 1}" for rank in range(min(len(layout.sizes), _TELLING_RANK)))
    dtypes = [dtype_feature(dtype)] * (dtype != "float32")
    return frozenset({*layout_traits(layout), *size_features(layout.numel), *ranks, *dtypes})


def _stays_expanded(node: Node, infos: Trace, is_expanded: Callable[[str], bool]) -> bool:
    """Whether no operand gives the result a real axis in place of an expanded one."""
    op, shape = OPS[node.op], infos[node.target].shape
    data = [str(a) for i, a in enumerate(node.args) if a in infos and i not in op.shape_operands]
    whole = [name for name in data if not op.elementwise or infos[name].shape == shape]
    # A copy of something smaller is an expand.
    has_source = whole or (data and op.shape_operands)
    return bool(has_source) and op.family not in _SUMMING and all(map(is_expanded, whole))


@dataclass(frozen=True)
class _Wanted:
    """One node of a trigger."""

    kind: str
    result_name: str
    result: frozenset[str]
    # Each operand that matters: its position unless any will do, its name or value, its traits.
    operands: tuple[tuple[int | None, Operand, frozenset[str]], ...]
    # What a region must hold.
    within: frozenset[str]

    def fits(self, site: Site) -> bool:
        """Whether the site could be this node, whatever the other nodes are."""
        is_alike = {self.kind, *self.within} <= site.kinds and self.result <= site.result
        return is_alike and next(_bindings(self.operands, site, {}), None) is not None

    def is_loose(self, bound: Collection[Operand]) -> bool:
        names = (self.result_name, *(name for _, name, _ in self.operands))
        return not any(name in bound for name in names if name)


class Trigger:
    """What a program must hold to meet a known issue."""

    def __init__(self, case: Case, signature: Signature) -> None:
        """The signature's features tell where any op of a family will do."""
        features = signature.features
        self.features = frozenset({*features, *input_features(case)})
        self.needs = whole_case_features(case)
        self.needs_data = signature.kind in WRONG_DATA and has_particular_data(case)
        sites = sites_of(case, case.calls[-1])
        uses = Counter(name for site in sites for name in site.node.reads)
        wired = {*case.program.results, *(name for name, count in uses.items() if count > 1)}
        self._wanted = [_wanted(site, features, wired) for site in sites]
        self.kinds = frozenset(wanted.kind for wanted in self._wanted)
        self.traits = {
            t for wanted in self._wanted for *_, traits in wanted.operands for t in traits
        }

    def find(self, sites: list[Site]) -> tuple[int, ...] | None:
        """The positions of nodes that are wired as the trigger's are."""
        return next(self.occurrences(sites), None)

    def occurrences(self, sites: list[Site]) -> Iterator[tuple[int, ...]]:
        fitting = [[i for i, site in enumerate(sites) if w.fits(site)] for w in self._wanted]
        for taken in self._matches(sites, fitting, {}, {}) if fitting and all(fitting) else ():
            yield tuple(taken[number] for number in sorted(taken))

    def _matches(
        self,
        sites: list[Site],
        fitting: list[list[int]],
        taken: Mapping[int, int],
        bound: Mapping[Operand, Operand],
    ) -> Iterator[Mapping[int, int]]:
        """`fitting` and `taken` hold sites' positions, by the numbers of the trigger's nodes."""
        rest = [number for number in range(len(fitting)) if number not in taken]
        if not rest:
            yield taken
            return
        # The most constrained node comes next, or a few pointwise ops would take minutes.
        number = min(rest, key=lambda n: (self._wanted[n].is_loose(bound), len(fitting[n])))
        wanted = self._wanted[number]
        for position in fitting[number]:
            site = sites[position]
            name, target = wanted.result_name, site.node.target
            if position in taken.values() or (name and bound.get(name, target) != target):
                continue
            for more in _bindings(wanted.operands, site, {**bound, name: target}):
                yield from self._matches(sites, fitting, {**taken, number: position}, more)


def _wanted(site: Site, features: Collection[str], wired: Collection[str]) -> _Wanted:
    node, own, family = site.node, op_feature(site.node), family_feature(site.node)
    # An error's signature has no features to tell which of its ops are interchangeable.
    is_any = own == _STAND_IN or (own not in features and family in features)
    is_any = is_any or (not features and (own in GLUE or family in _LOWERED_ALIKE))
    kind = ANY_OP if ANY_OP in features else family if is_any else own
    is_pointwise = OPS[node.op].elementwise
    # Shrinking leaves small constants as they were drawn. Only an identity's is likely to matter.
    telling = (0, 1) if is_pointwise and not is_any else ()
    operands = tuple(
        (None if is_pointwise and position != node.written_operand else position, arg, traits)
        for position, (arg, traits) in enumerate(zip(node.args, site.operands, strict=True))
        if (arg in wired or traits - {"rank 1"} if isinstance(arg, str) else arg in telling)
    )
    return _Wanted(
        kind, "".join(node.results[:1]), site.result, operands, frozenset(inner_features(node))
    )


def _bindings(
    operands: tuple[tuple[int | None, Operand, frozenset[str]], ...],
    site: Site,
    bound: Mapping[Operand, Operand],
    used: tuple[int, ...] = (),
) -> Iterator[Mapping[Operand, Operand]]:
    """Each way to take `operands` for different ones of the site's."""
    if not operands:
        yield bound
        return
    position, name, traits = operands[0]
    for place, sources in enumerate(site.sources):
        if position not in (None, place) or place in used or not traits <= site.operands[place]:
            continue
        for source in sources:
            is_free = isinstance(name, str) and name not in bound
            if is_free or repr(bound.get(name, name)) == repr(source):
                more = {**bound, name: source} if is_free else bound
                yield from _bindings(operands[1:], site, more, (*used, place))


def trigger_of(case: Case | None, signature: Signature) -> Trigger | None:
    """None if the defect needs earlier programs, which no subgraph shows."""
    if case is None or case.history or not valid_case(partial(replace, case)):
        return None
    return Trigger(case, signature)
