"""A program's backward pass: the gradients of its inputs, and whether autograd can run it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from fusecheck.eager.arguments import copies_of, tracking_gradients
from fusecheck.eager.execute import eager_function, run_unrolled
from fusecheck.eager.gradients import gradients_of
from fusecheck.eager.unsound_norms import guarding_norms
from fusecheck.ir.case import Options, Program
from fusecheck.ops.regions import CONTROL_FLOW


def input_gradients(
    program: Program, arguments: Sequence[Any], outputs: Any, options: Options
) -> dict[str, Tensor]:
    """By the names of the inputs that require grad. Empty if the outputs are malformed."""
    pairs = zip(program.inputs, arguments, strict=True)
    tracked = {parameter.name: x for parameter, x in pairs if parameter.requires_grad}
    sound = isinstance(outputs, tuple | list) and all(isinstance(x, Tensor) for x in outputs)
    if not tracked or not sound:
        return {}
    if any(p.persistent and not x.is_leaf for p, x in zip(program.inputs, arguments, strict=True)):
        raise RuntimeError("an input would carry its autograd history into the next step")
    twice, layout = options.double_backward, options.gradient_layout
    found = gradients_of(list(outputs), list(tracked.values()), twice=twice, layout=layout)
    return dict(zip(tracked, found, strict=True))


def has_backward(program: Program, arguments: Sequence[Any], options: Options) -> bool:
    """Whether some output requires grad, and eager can take its gradient on the CPU."""
    functions = [eager_function(program, "cpu", options.autocast)]
    if any(node.op in CONTROL_FLOW for node in program.all_nodes):
        # A compiler differentiates even the bodies that this data never runs.
        functions[:0] = [partial(run_unrolled, program, "cpu", branch=i) for i in (0, 1)]
    try:
        for function in functions:
            given = tracking_gradients(
                program, arguments if function is functions[-1] else copies_of(arguments)
            )
            with guarding_norms(program):
                outputs = function(*given)
            input_gradients(program, given, outputs, options)
    except (RuntimeError, TypeError, IndexError):
        # An op has no derivative or takes a tensor as a number, or a write spoils what one saved.
        return False
    return any(output.requires_grad for output in outputs)
