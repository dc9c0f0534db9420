"""A trigger where it occurs in a program: taking it out, and keeping it alone.

Steering takes triggers out of programs before they are compiled. Matching does both to a failure.
"""

import functools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from fusecheck.eager.trace import is_small
from fusecheck.ir.case import Call, Case, Options
from fusecheck.ir.layout import STRIDE_TRAITS
from fusecheck.ops import OPS
from fusecheck.reduce.passes import family_members
from fusecheck.rewrite import edits, input_edits
from fusecheck.rewrite.candidate import Candidate, valid_case
from fusecheck.store.issues import Issue
from fusecheck.triage.features import (
    GRADIENT_LAYOUTS,
    dtype_feature,
    has_particular_data,
    op_feature,
    whole_case_features,
)
from fusecheck.triage.triggers import Site, Trigger, sites_of, trigger_of

# A case with more distinct calls is out to fill a cache, with calls that are much alike.
_CALLS_SEARCHED = 10

_trigger_of = functools.cache(trigger_of)


@dataclass(frozen=True)
class Occurrence:
    issue: Issue
    trigger: Trigger
    case: Case
    # The first call in which it occurs, and the positions of its nodes.
    call: Call
    positions: tuple[int, ...]

    def taken_out(self) -> Case | None:
        """The case after the mildest edit that removes it, if any does."""
        for edit in self._edits():
            case = valid_case(edit, keep_dead=True)
            if case and case != self.case:
                is_smaller = len(case.program.nodes) < len(self.case.program.nodes)
                if is_smaller or not any(occurrences(case, [self.issue])):
                    return case
        return None

    def _edits(self) -> Iterator[Candidate]:
        case, trigger = self.case, self.trigger
        if trigger.needs_data:
            yield partial(input_edits.with_plain_values, case, "whole")
            return
        if self.call.args != case.calls[0].args:
            clear = {c.args for c in _telling_calls(case) if not trigger.find(_sites(case, c))}
            yield partial(replace, case, calls=tuple(c for c in case.calls if c.args in clear))
        sites = _sites(case, self.call)
        read = {name for i in self.positions for names in sites[i].sources for name in names}
        for trait in (trait for trait in STRIDE_TRAITS if trait in trigger.traits):
            for name in (name for name in case.program.input_names if name in read):
                yield partial(input_edits.without_traits, case, [trait], [name])
        for position in self.positions:
            yield partial(edits.excised, case, [position])

    def alone(self) -> Case | None:
        """Its own nodes, with no more of the program's layouts, dtypes and ops than it needs."""
        nodes, features = self.case.program.nodes, self.trigger.features
        leading, wanted = set(self.positions), set[str]()
        for position in range(max(self.positions), -1, -1):
            node, op = nodes[position], OPS[nodes[position].op]
            if (op.elementwise or op.is_view) and wanted.intersection(node.results):
                leading.add(position)
            wanted.update(node.reads if position in leading else ())
        # It may run through pointwise ops and views, which it then needs too.
        for kept in (set(self.positions), leading):
            case = valid_case(partial(_only, self.case, kept, "output:input" in features))
            if case and any(occurrences(case, [self.issue])):
                for edit in (_with_plain_ops, _with_plain_inputs):
                    plain = valid_case(partial(edit, case, features))
                    case = plain if plain and any(occurrences(plain, [self.issue])) else case
                return case
        return None


def occurrences(case: Case, issues: Iterable[Issue]) -> Iterator[Occurrence]:
    """Each place where one of the issues' triggers is. Costs no compile."""
    features, calls = whole_case_features(case), _telling_calls(case)
    kinds = {kind for site in _sites(case, calls[0]) for kind in site.kinds}
    is_large, has_data = not all(map(is_small, calls)), has_particular_data(case)
    for issue in issues:
        # A large case is slow to trace, and its trigger is in no small program.
        is_possible = issue.case and (is_large or is_small(issue.case.calls[-1]))
        trigger = _trigger_of(issue.case, issue.signature) if is_possible else None
        if trigger and trigger.kinds <= kinds and trigger.needs <= features:
            for call in calls if has_data or not trigger.needs_data else ():
                found = trigger.occurrences(_sites(case, call))
                yield from (Occurrence(issue, trigger, case, call, each) for each in found)


def _telling_calls(case: Case) -> list[Call]:
    return case.distinct_calls[:_CALLS_SEARCHED]


@functools.lru_cache(maxsize=32)
def _sites(case: Case, call: Call) -> list[Site]:
    return sites_of(case, call)


def _only(case: Case, kept: Collection[int], returns_inputs: bool) -> Case:
    program = case.program
    others = [i for i in range(len(program.nodes)) if i not in kept]
    # What was cut off downstream no longer carries the wrong data out, so return it directly.
    seen = [*program.outputs, *(name for i in others for name in program.nodes[i].reads)]
    own = {name for i in kept for name in program.nodes[i].results}
    own.update(set(program.outputs).intersection(program.input_names) if returns_inputs else ())
    outputs = [name for name in program.outputs if name in own]
    outputs += [name for name in dict.fromkeys(seen) if name in own and name not in outputs]
    return edits.with_program(edits.cut(case, others, keep_layouts=True), outputs=tuple(outputs))


def _with_plain_ops(case: Case, features: frozenset[str]) -> Case:
    """A plain op wherever any will do, lest the op have a defect of its own."""
    for position, node in enumerate(case.program.nodes):
        others = family_members(case, node)
        if op_feature(node) in features or node.op in {other.op for other in others}:
            continue
        # One that reads the same tensors keeps the graph as it was.
        for other in sorted(others, key=lambda other: -len(set(other.reads))):
            swapped = edits.with_node(case, position, other)
            if valid_case(partial(replace, swapped)):
                case = swapped
                break
    return case


def _with_plain_inputs(case: Case, features: frozenset[str]) -> Case:
    wanted = {feature.partition(":")[2] for feature in features}
    if "shared-storage" not in wanted:
        case = input_edits.unshared(case)
        case = input_edits.without_traits(case, set(STRIDE_TRAITS) - wanted)
    if "requires-grad" not in wanted:
        case = input_edits.without_gradients(case)
    if "scalar" not in wanted:
        case = input_edits.with_constants(case)
    threads = case.options.threads if "threads" in wanted else 1
    switches = tuple(switch for switch in case.options.switches if switch in wanted)
    options = Options("symbolic-sizes" in wanted, threads, switches, "double-backward" in wanted)
    for feature in features.intersection(GRADIENT_LAYOUTS):
        options = replace(options, gradient_layout=GRADIENT_LAYOUTS[feature])
    case = replace(case, options=options)
    inputs = case.program.inputs
    others = {p.dtype: "float32" for p in inputs if dtype_feature(p.dtype) not in features}
    return valid_case(partial(input_edits.retyped, case, others)) or case
