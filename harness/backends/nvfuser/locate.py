"""Saying where in nvFuser the fault of a shrunk case lies."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from fusecheck.eager.trace import trace
from fusecheck.errors import Unsupported
from fusecheck.ir.case import Case, Options
from fusecheck.ir.layout import STRIDE_TRAITS
from fusecheck.ir.verdict import Status, Verdict
from fusecheck.rewrite import edits, input_edits
from fusecheck.rewrite.candidate import valid_case
from fusecheck.rewrite.functionalise import functionalise

# A case that did not shrink is not worth a compile for each op.
_MAX_SINGLE_OPS = 12


def op_by_op(case: Case, facts: tuple[str, ...], check: Callable[[Case], Verdict]) -> str:
    """Run each op alone on contiguous copies of its operands, through the same lowering."""
    case = replace(case, calls=case.calls[-1:], options=Options(), history=())
    try:
        program = functionalise(case.program, trace(case.program, case.calls[0]))
    except Unsupported:
        return ""
    pure = replace(program, nodes=tuple(node for node in program.nodes if not node.written))
    sentences = []
    if len(pure.nodes) <= _MAX_SINGLE_OPS:
        whole = replace(case, program=pure)
        singles = {i: valid_case(partial(_alone, whole, i)) for i in range(len(pure.nodes))}
        statuses = [
            (pure.nodes[i].op, check(one).status if one else "invalid")
            for i, one in singles.items()
        ]
        sentences.append(_single_ops_sentence(statuses))
    schedulers = [fact.partition(":")[2] for fact in facts if fact.startswith("scheduler:")]
    if schedulers:
        segmented = " (segmented)" if "fusion:segmented" in facts else ""
        sentences.append(f"Schedulers: {', '.join(schedulers)}{segmented}.")
    elif "fusion:no kernel" in facts:
        sentences.append("No kernel was generated.")
    return " ".join(sentences)


def _single_ops_sentence(statuses: list[tuple[str, Status]]) -> str:
    if failing := [op for op, status in statuses if status == "failed"]:
        return (
            f"Run alone on contiguous inputs, {failing[0]} fails too: the fault is in that op or "
            "in how it was spelled for nvFuser."
        )
    if unchecked := dict.fromkeys(op for op, status in statuses if status != "passed"):
        return f"No op was seen to fail alone, but {', '.join(unchecked)} could not be run alone."
    return (
        "Each op alone gives eager's result on contiguous inputs with default options, so the "
        "fault is in their fusion or in the handling of these inputs and options."
    )


def _alone(case: Case, position: int) -> Case:
    others = set(range(len(case.program.nodes))) - {position}
    single = edits.with_program(
        edits.cut(case, others), outputs=case.program.nodes[position].results
    )
    return input_edits.without_traits(input_edits.unshared(single), STRIDE_TRAITS)
