"""Making some of a drawn case's inputs require grad."""

from dataclasses import replace

from fusecheck.eager.arguments import make_arguments
from fusecheck.eager.backward import has_backward
from fusecheck.eager.trace import has_constructs, is_small, trace, written_inputs
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Call, Case, GradientLayout, View
from fusecheck.ir.dtypes import FLOAT
from fusecheck.ops import OPS
from fusecheck.rewrite.edits import with_program
from fusecheck.strategies.choices import Details

# Eager's backward formulas meet inf * 0 in such data, so they are no reference there.
_UNRULY = ("extreme", "wide")
_LAYOUTS: dict[GradientLayout, float] = {"contiguous": 6, "expanded": 2, "permuted": 1, "gapped": 1}


def with_gradients(choose: Details, case: Case) -> Case:
    """The case with inputs that require grad, or as it is if autograd has nothing to do in it."""
    program, calls = case.program, case.distinct_calls
    if not _suits(case):
        return case
    # Only no_grad lets a leaf be written. Autograd takes no gradient of a running statistic.
    seen = replace(program, nodes=tuple(node for node in program.nodes if node.op != "no_grad"))
    written = {name for call in calls for name in written_inputs(seen, trace(program, call))}
    written |= {
        str(n.args[i]) for n in program.nodes for i in OPS[n.op].undifferentiated if i < len(n.args)
    }
    leaves = [
        parameter.name
        for parameter, arg in zip(program.inputs, calls[0].args, strict=True)
        if isinstance(arg, View) and parameter.dtype in FLOAT and parameter.name not in written
    ]
    some = [name for name in leaves if choose.chance(0.7)]
    options = replace(case.options, gradient_layout=choose.weighted(_LAYOUTS))
    for tracked in (some, leaves, *([name] for name in leaves)):
        inputs = tuple(replace(p, requires_grad=p.name in tracked) for p in program.inputs)
        tracking = replace(with_program(case, inputs=inputs), options=options)
        if tracked and is_differentiable(tracking):
            return tracking
    return case


def _suits(case: Case) -> bool:
    if any(OPS[node.op].reads_storage for node in case.program.nodes):
        return False
    for call in case.distinct_calls:
        if not is_small(call) or any(s.values.kind in _UNRULY for s in call.storages):
            return False
        try:
            trace(case.program, call)
        except InvalidCase:
            # An op without a record may refuse the data of a later call.
            return False
    return True


def _telling_calls(case: Case) -> list[Call]:
    """Data alone may take a region down another path, or give another size."""
    return [*dict.fromkeys(case.calls)] if has_constructs(case.program) else case.distinct_calls


def is_differentiable(case: Case) -> bool:
    program, calls = case.program, _telling_calls(case)
    return _suits(case) and all(
        has_backward(program, make_arguments(program, call), case.options) for call in calls
    )
