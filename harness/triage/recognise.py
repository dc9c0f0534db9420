"""Telling, in a compile or two, whether a failure is a defect that is already on record."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial

from fusecheck.eager.trace import trace, written_inputs
from fusecheck.ir.case import Case, Options
from fusecheck.ir.layout import STRIDE_TRAITS, layout_traits
from fusecheck.ir.signature import Signature, same_symptom, signature_of
from fusecheck.ir.verdict import Check, Failure
from fusecheck.reduce.passes import (
    copying_a_row,
    failing_part,
    family_members,
    lone_clone,
    negation,
)
from fusecheck.reduce.shrink import Shrunk, repeats_for
from fusecheck.rewrite import edits, input_edits
from fusecheck.rewrite.candidate import valid_case
from fusecheck.rewrite.decompose import decomposed
from fusecheck.rewrite.prune import pruned
from fusecheck.triage.features import (
    ANY_OP,
    FINE_FEATURES,
    GRADIENT_LAYOUTS,
    SEVERAL_OPS,
    count_features,
    dtype_feature,
    fine_features,
    input_features,
    needed_features,
    node_features,
    op_feature,
    present_features,
)

# Features that can be taken out of a case, the rarest kind first.
_REMOVABLE = (
    "input:shared",
    "calls:several",
    "written:",
    "op:",
    "values:",
    "layout:",
    "dtype:",
    "any:",
)
# What a shrunk case may keep by accident: glue between the ops that matter.
_INCIDENTAL = frozenset(
    {
        *("any:pointwise", "op:clone", "op:copy", "op:to", "op:full", "op:unsqueeze", "op:squeeze"),
        *("layout:size-1", "layout:0-dim", "layout:odd-size-1-stride", "output:input"),
        *("size:medium", ANY_OP, SEVERAL_OPS, *FINE_FEATURES),
    }
)


def suspects(case: Case, failure: Failure, signatures: Iterable[Signature]) -> list[Signature]:
    """The signatures that could explain the failure, the likeliest first. Costs no compile."""
    return _fitting(signatures, failure, partial(features_behind, case, failure))


def _fitting(
    signatures: Iterable[Signature], failure: Failure, features: Callable[[], frozenset[str]]
) -> list[Signature]:
    alike = [s for s in signatures if s.features and same_symptom(s, failure)]
    if not alike:
        return []
    present = features()
    fitting = [s for s in alike if present.issuperset(s.features) and _is_specific(s)]
    return sorted(fitting, key=lambda s: (s.kind != failure.kind, -_weight(s), s.id))


def features_behind(case: Case, failure: Failure) -> frozenset[str]:
    part = valid_case(partial(failing_part, case, failure)) or case
    present = present_features(part) | fine_features(part, failure) | {ANY_OP}
    return present | {"op:clone"} if valid_case(partial(lone_clone, case, failure)) else present


def leaves_some(signature: Signature, case: Case, failures: Iterable[Failure]) -> bool:
    """Whether one of `failures` cannot come from that defect. Costs no compile."""
    return not all(suspects(case, failure, [signature]) for failure in failures)


def _is_specific(signature: Signature) -> bool:
    is_fine = not FINE_FEATURES.isdisjoint(signature.features)
    return is_fine or bool(_key_feature(signature)) or _names_an_op(signature.features)


def _names_an_op(features: Iterable[str]) -> bool:
    return any(feature.startswith("op:") for feature in features)


def _weight(signature: Signature) -> int:
    return sum(feature not in _INCIDENTAL for feature in signature.features)


def explains(signature: Signature, case: Case, failure: Failure, check: Check) -> bool:
    """Whether the case still fails when it is cut down to what the signature names."""
    return any(
        shows(signature, reduced, check(reduced, repeats_for(case, failure)).failures)
        for reduced in _projections(case, failure, frozenset(signature.features))
    )


def shows(signature: Signature, case: Case, failures: Iterable[Failure]) -> bool:
    fine = FINE_FEATURES.intersection(signature.features)
    return any(
        same_symptom(signature, failure) and (not fine or fine <= fine_features(case, failure))
        for failure in failures
    )


def lookalikes(
    case: Case, failure: Failure, signatures: Iterable[Signature]
) -> Iterator[tuple[Signature, Case]]:
    """The defects that name all ops of a case with none to spare, each with the case to prove it.

    Such a case may need a later write, which `suspects` and `explains` leave out. No op is swapped
    for a named one here: that would show the old defect, and say nothing of this failure.
    """

    def present() -> frozenset[str]:
        return present_features(case) | fine_features(case, failure)

    for signature in _fitting(signatures, failure, present):
        features = frozenset(signature.features)
        fits = all(node_features(node) & (features | _INCIDENTAL) for node in case.program.nodes)
        if fits and ("calls:several" in features) == (len(case.calls) > 1):
            plain = partial(_plain_inputs, _plain_ops(case, features), features)
            yield from ((signature, proof) for proof in [valid_case(plain)] if proof)


def _projections(case: Case, failure: Failure, features: frozenset[str]) -> Iterator[Case]:
    reduced = valid_case(partial(_projected, case, failure, features))
    if reduced is None or (SEVERAL_OPS in features and not count_features(reduced)):
        return
    yield reduced
    # Where any store would do, the shrinker too tries a broadcasting one.
    any_store = "any:write" in features and not _names_an_op(features)
    nodes = reduced.program.nodes
    if not (any_store and nodes and not nodes[-1].results):
        return
    if row := valid_case(partial(copying_a_row, reduced, len(nodes) - 1)):
        yield row


def left_over(
    signature: Signature, case: Case, failure: Failure, check: Check
) -> tuple[Case, tuple[Failure, ...]] | None:
    """The case without the signature's key feature, if it still fails: another defect."""
    # A case that has the feature only once it is shrunk would come back as it is.
    if _key_feature(signature) not in present_features(case):
        return None
    first = 0 if "calls:several" in signature.features else failure.call
    case = replace(case, calls=case.calls[first : failure.call + 1])
    cured = valid_case(partial(_without, case, _key_feature(signature)))
    if cured is None or not cured.program.nodes:
        return None
    others = check(cured, repeats_for(case, failure)).failures
    return (cured, others) if others and others[0].kind != "error" else None


def shrunk_signature(backend: str, shrunk: Shrunk) -> Signature:
    signature = signature_of(backend, shrunk.failure, _needs(shrunk))
    if _is_specific(signature):
        return signature
    fine = fine_features(shrunk.case, shrunk.failure)
    return signature_of(backend, shrunk.failure, _needs(shrunk) | fine)


def _needs(shrunk: Shrunk) -> frozenset[str]:
    if shrunk.any_op:
        return frozenset({ANY_OP, *input_features(shrunk.case)})
    return needed_features(shrunk.case, shrunk.interchangeable)


def covering(signatures: Iterable[Signature], shrunk: Shrunk) -> Iterator[Signature]:
    """The defects that a shrunk case is: it needs all that the signature names, and no more."""
    needed = _needs(shrunk) | fine_features(shrunk.case, shrunk.failure)
    held = count_features(shrunk.case).union(*map(node_features, shrunk.case.program.nodes))
    for signature in signatures:
        named = frozenset(signature.features)
        fits = named <= needed | held and needed - named <= _INCIDENTAL
        if fits and same_symptom(signature, shrunk.failure):
            yield signature


def _key_feature(signature: Signature) -> str:
    """The feature whose removal tests the signature. Empty if it is too broad for that."""
    for prefix in _REMOVABLE:
        for feature in signature.features:
            unremovable = feature in ("layout:empty", "layout:far", "written:several-inputs")
            if feature.startswith(prefix) and feature not in _INCIDENTAL and not unremovable:
                return feature
    return ""


def _projected(case: Case, failure: Failure, features: frozenset[str]) -> Case:
    """The case with only the ops, layouts, dtypes, data and options that `features` name."""
    if "calls:several" not in features:
        case, failure = replace(case, calls=(case.calls[failure.call],)), replace(failure, call=0)
    if ANY_OP in features:
        return _plain_inputs(_negated_reads(failing_part(case, failure)), features)
    clone = valid_case(partial(lone_clone, case, failure)) if "op:clone" in features else None
    case = _decomposed_unless_named(clone or failing_part(case, failure), features)
    nodes = case.program.nodes
    kept = {i for i, node in enumerate(nodes) if not features.isdisjoint(node_features(node))}
    # What was cut off downstream no longer carries the wrong data out, so return it directly.
    needed = [a for i, node in enumerate(nodes) if i not in kept for a in node.reads]
    outputs = dict.fromkeys([*case.program.outputs, *needed])
    case = edits.cut(case, set(range(len(nodes))) - kept, keep_layouts=True)
    returned = [n for n in outputs if n in case.program.results or "output:input" in features]
    case = edits.with_program(case, outputs=tuple(returned))
    return _plain_inputs(_plain_ops(pruned(case), features), features)


def _negated_reads(case: Case) -> Case:
    """In place of the case's ops, a plain one on each tensor that they read or give."""
    nodes = case.program.nodes
    case = edits.cut(case, [i for i, node in enumerate(nodes) if node.results], True)
    tensors = [each for each in case.program.inputs if each.kind == "tensor"]
    plain = tuple(map(negation, case.program.fresh_names("v"), tensors))
    return pruned(edits.with_program(case, nodes=plain, outputs=tuple(n.target for n in plain)))


def _decomposed_unless_named(case: Case, features: Collection[str]) -> Case:
    return decomposed(case, lambda node: op_feature(node) not in features)


def _plain_ops(case: Case, features: frozenset[str]) -> Case:
    """The case with a plain op wherever any will do, lest the op have a defect of its own."""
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


def _plain_inputs(case: Case, features: frozenset[str]) -> Case:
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
    others = {
        p.dtype: "float32" for p in case.program.inputs if dtype_feature(p.dtype) not in features
    }
    case = valid_case(partial(input_edits.retyped, case, others)) or case
    if "extreme" in wanted or "values:extreme" not in present_features(case):
        return case
    return valid_case(partial(input_edits.with_plain_values, case, "whole")) or case


def _without(case: Case, feature: str) -> Case:
    group, _, name = feature.partition(":")
    case = _decomposed_unless_named(case, {feature}) if group in ("op", "any") else case
    program = case.program
    infos = trace(program, case.calls[-1])
    if group in ("op", "any"):
        positions = [i for i, node in enumerate(program.nodes) if feature in node_features(node)]
        # What only those ops read must still be seen.
        computed = set(program.results).difference(*(program.nodes[i].results for i in positions))
        read = [name for i in positions for name in program.nodes[i].reads if name in computed]
        case = edits.with_program(case, outputs=tuple(dict.fromkeys([*program.outputs, *read])))
        return edits.cut(case, positions, keep_layouts=True)
    if group == "written":
        return input_edits.without_traits(case, [name], written_inputs(program, infos))
    if group == "layout":
        views = [
            position
            for position, node in enumerate(program.nodes)
            if any(name in layout_traits(infos[result].layout) for result in node.results)
        ]
        return input_edits.without_traits(edits.cut(case, views), [name])
    if group == "dtype":
        table = {i.dtype: "float32" for i in infos.values() if dtype_feature(i.dtype) == feature}
        return input_edits.retyped(case, table)
    if group == "values":
        return input_edits.with_plain_values(case, "whole")
    return input_edits.unshared(case) if group == "input" else replace(case, calls=case.calls[-1:])
