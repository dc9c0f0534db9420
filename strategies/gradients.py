"""Making some of a drawn case's inputs require grad."""

from dataclasses import replace

from fusecheck.eager.arguments import make_arguments, tracking_gradients
from fusecheck.eager.execute import eager_function
from fusecheck.eager.gradients import gradients_of
from fusecheck.eager.trace import is_small, trace, written_inputs
from fusecheck.ir.case import Call, Case, Program, View
from fusecheck.ir.dtypes import FLOAT
from fusecheck.ops import OPS
from fusecheck.rewrite.edits import with_program
from fusecheck.strategies.choices import Details

# Eager's backward formulas meet inf * 0 in such data, so they are no reference there.
_UNRULY = ("extreme", "wide")


def with_gradients(choose: Details, case: Case) -> Case:
    """The case with inputs that require grad, or as it is if autograd has nothing to do in it."""
    program, calls = case.program, case.distinct_calls
    if any(OPS[node.op].reads_storage for node in program.nodes) or not all(map(_suits, calls)):
        return case
    # Autograd lets nothing write to a leaf.
    written = {name for call in calls for name in written_inputs(program, trace(program, call))}
    leaves = [
        parameter.name
        for parameter, arg in zip(program.inputs, calls[0].args, strict=True)
        if isinstance(arg, View) and parameter.dtype in FLOAT and parameter.name not in written
    ]
    some = [name for name in leaves if choose.chance(0.7)]
    for tracked in (some, leaves, *([name] for name in leaves)):
        inputs = tuple(replace(p, requires_grad=p.name in tracked) for p in program.inputs)
        tracking = with_program(case, inputs=inputs)
        if tracked and all(_has_backward(tracking.program, call) for call in calls):
            return tracking
    return case


def _suits(call: Call) -> bool:
    return is_small(call) and all(s.values.kind not in _UNRULY for s in call.storages)


def _has_backward(program: Program, call: Call) -> bool:
    arguments = tracking_gradients(program, make_arguments(program, call))
    tracked = [x for p, x in zip(program.inputs, arguments, strict=True) if p.requires_grad]
    try:
        outputs = list(eager_function(program, "cpu")(*arguments))
        gradients_of(outputs, tracked)
    except (RuntimeError, TypeError):
        # An op has no derivative or takes a tensor as a number, or a write spoils what one saved.
        return False
    return any(output.requires_grad for output in outputs)
