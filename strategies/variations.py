"""Cases that differ from a given one in one thing, and so likely reach what it does."""

from collections.abc import Callable
from dataclasses import replace

from fusecheck.ir.case import Case
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.strategies import graph_changes, input_changes, node_changes
from fusecheck.strategies.choices import Details
from fusecheck.strategies.parent import Parent

Change = Callable[[Parent], Case]

CHANGES: dict[Change, float] = {
    node_changes.attribute: 6,
    node_changes.constant: 5,
    node_changes.keyword: 3,
    node_changes.spelling: 1.5,
    node_changes.sibling: 2,
    input_changes.size: 3,
    input_changes.dtype: 3,
    input_changes.layout: 2,
    input_changes.data: 1.5,
    input_changes.symbolic_sizes: 1,
    input_changes.switch: 1.5,
    input_changes.gradients: 1,
    input_changes.second_call: 0.7,
    graph_changes.reader: 2,
    graph_changes.returned: 1.5,
    graph_changes.written: 3,
    graph_changes.interposed: 2.5,
    graph_changes.regrouped: 1,
    graph_changes.operand: 1.5,
    graph_changes.folded: 1,
    graph_changes.bypassed: 0.7,
    graph_changes.twinned: 0.7,
    graph_changes.spliced: 2,
}
# What the forms do not draw, with the share of fresh programs that get each.
_FRESH: dict[Change, float] = {
    node_changes.constant: 0.3,
    node_changes.attribute: 0.25,
    node_changes.keyword: 0.12,
    node_changes.spelling: 0.12,
    graph_changes.spelled_view: 0.06,
    graph_changes.regrouped: 0.06,
    graph_changes.folded: 0.05,
}
_MOST_CALLS = 3


def draw_variation(choose: Details, vocabulary: Vocabulary, case: Case, other: Case | None) -> Case:
    """The case itself only if it admits no change at all."""
    parent = Parent(choose, vocabulary, replace(case, calls=case.calls[:_MOST_CALLS]), other)
    changes = dict(CHANGES)
    while changes:
        if varied := parent.changed(change := choose.weighted(changes)):
            return varied
        del changes[change]
    return case


def with_boundaries(choose: Details, vocabulary: Vocabulary, case: Case) -> Case:
    """A fresh case, often with a boundary value or another spelling somewhere."""
    for change, share in _FRESH.items():
        if choose.chance(share):
            case = Parent(choose, vocabulary, case).changed(change) or case
    return case
