"""Training programs for a backend without autograd: a drawn case with its backward pass."""

from dataclasses import replace
from functools import partial

from fusecheck.eager.trace import largest_value, trace, written_inputs
from fusecheck.errors import InvalidCase, Unsupported
from fusecheck.ir.case import Case, View
from fusecheck.ir.dtypes import FLOAT
from fusecheck.ir.layout import Layout
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.rewrite.candidate import valid_case
from fusecheck.rewrite.differentiate import differentiated
from fusecheck.rewrite.edits import with_program
from fusecheck.strategies.builder import MAX_VALUE_ELEMENTS
from fusecheck.strategies.choices import Details
from fusecheck.strategies.memory_layouts import draw_layout

# Every few ops make another kernel, so a longer one costs as much as several programs.
_MAX_OPS = 48
# The rest also hold the forward pass, as where activations are recomputed.
_BACKWARD_ALONE = 0.7


def with_backward(choose: Details, vocabulary: Vocabulary, case: Case) -> Case:
    """The case's backward pass, or the case itself if the backend can have none."""
    program, call = case.program, case.calls[0]
    infos = trace(program, call)
    written = written_inputs(program, infos)
    leaves = [
        parameter.name
        for parameter, arg in zip(program.inputs, call.args, strict=True)
        if isinstance(arg, View) and parameter.kind == "tensor"
        if parameter.dtype in FLOAT and parameter.name not in written
    ]
    tracked = [name for name in leaves if choose.chance(0.85)] or leaves
    inputs = tuple(replace(p, requires_grad=p.name in tracked) for p in program.inputs)
    kinds = {kind for kind in sorted(vocabulary.layouts) if choose.chance(0.4)} | {"contiguous"}
    key = choose.seed()

    def layout(position: int, shape: tuple[int, ...]) -> Layout:
        # Alike in every call, or each would need a compile of its own.
        return draw_layout(Details(f"{key}/{position}"), shape, kinds & vocabulary.layouts)

    saving = choose.chance(_BACKWARD_ALONE)
    try:
        derived = differentiated(with_program(case, inputs=inputs), layout, saving)[0]
    except (Unsupported, InvalidCase):
        return case
    nodes = derived.program.nodes
    has_ops = all(vocabulary.weights.get(node.op, 1) for node in nodes)
    if not (has_ops and 0 < len(nodes) <= _MAX_OPS and valid_case(partial(replace, derived))):
        return case
    room = max(MAX_VALUE_ELEMENTS, largest_value(infos))
    return derived if largest_value(trace(derived.program, derived.calls[0])) <= room else case
