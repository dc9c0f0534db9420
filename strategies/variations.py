"""Cases that differ from a given one in a thing or two, and so likely reach what it does."""

from collections.abc import Callable
from dataclasses import replace

from fusecheck.eager.trace import is_small
from fusecheck.ir.case import Call, Case
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.strategies import graph_changes, input_changes, node_changes
from fusecheck.strategies.choices import Details
from fusecheck.strategies.parent import Parent

Change = Callable[[Parent], Case]

CHANGES: dict[Change, float] = {
    node_changes.attribute: 6,
    node_changes.constant: 5,
    node_changes.swept: 2,
    node_changes.keyword: 3,
    node_changes.spelling: 1.5,
    node_changes.sibling: 2,
    input_changes.size: 3,
    input_changes.dtype: 3,
    input_changes.layout: 2,
    input_changes.data: 1,
    input_changes.symbolic_sizes: 1,
    input_changes.switch: 1.5,
    input_changes.gradients: 1,
    input_changes.second_call: 0.7,
    graph_changes.reader: 2,
    graph_changes.reduced: 1,
    graph_changes.returned: 1.5,
    graph_changes.written: 3,
    graph_changes.interposed: 2.5,
    graph_changes.regrouped: 1.5,
    graph_changes.operand: 1.5,
    graph_changes.extended: 2,
    graph_changes.joined: 1.5,
    graph_changes.in_place: 2,
    graph_changes.folded: 1,
    graph_changes.lifted: 2,
    graph_changes.isolated: 1,
    graph_changes.bypassed: 0.7,
    graph_changes.twinned: 0.7,
    graph_changes.spliced: 2,
}
# What the forms do not draw, with the share of fresh programs that get each.
_FRESH: dict[Change, float] = {
    node_changes.constant: 0.3,
    node_changes.swept: 0.1,
    node_changes.attribute: 0.25,
    node_changes.keyword: 0.12,
    node_changes.spelling: 0.12,
    graph_changes.spelled_view: 0.06,
    graph_changes.regrouped: 0.06,
    graph_changes.folded: 0.05,
}
_TRAINING = {graph_changes.reduced: 0.5, **_FRESH}
_MOST_LAYOUTS = 2
# How many changes a variation makes. A compile costs the same for several.
_COUNTS = {1: 5, 2: 3, 3: 1}
# Of the variations of a case with options: those without, which can share a batch with most others.
_PLAIN_SHARE = 0.4


def draw_variation(choose: Details, vocabulary: Vocabulary, case: Case, other: Case | None) -> Case:
    """The case itself only if it admits no change at all."""
    start = with_fewest_calls(case)
    if choose.chance(_PLAIN_SHARE):
        start = Parent(choose, vocabulary, start).changed(input_changes.plain_options) or start
    varied = start
    for _ in range(choose.weighted(_COUNTS)):
        varied = _changed(Parent(choose, vocabulary, varied, other))
    return case if varied is start else with_further_calls(choose, vocabulary, varied)


def _changed(parent: Parent) -> Case:
    # Most of a long program is beside the point.
    changes = dict(CHANGES)
    changes[graph_changes.isolated] *= len(parent.case.program.nodes) - 1
    while any(changes.values()):
        if varied := parent.changed(change := parent.choose.weighted(changes)):
            return varied
        del changes[change]
    return parent.case


def with_fewest_calls(case: Case) -> Case:
    """Without the calls that change only the data."""
    firsts: dict[object, Call] = {}
    for call in case.calls:
        firsts.setdefault(call.args, call)
    return replace(case, calls=tuple(firsts.values())[:_MOST_LAYOUTS])


def with_further_calls(choose: Details, vocabulary: Vocabulary, case: Case) -> Case:
    """With the calls that make the most of one compile."""
    if case.options.symbolic_sizes and len(case.calls) == 1:
        case = Parent(choose, vocabulary, case).changed(input_changes.further_sizes) or case
    if is_small(case.calls[0]):
        case = Parent(choose, vocabulary, case).changed(input_changes.further_data) or case
    return case


def with_boundaries(choose: Details, vocabulary: Vocabulary, case: Case) -> Case:
    """A fresh case, often with a boundary value or another spelling somewhere."""
    for change, share in (_TRAINING if case.program.has_gradients else _FRESH).items():
        if choose.chance(share):
            case = Parent(choose, vocabulary, case).changed(change) or case
    return case
