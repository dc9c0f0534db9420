"""A program's backward pass: the gradients of its inputs, and whether autograd can run it."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fusecheck.eager.arguments import tracking_gradients
from fusecheck.eager.execute import eager_function
from fusecheck.eager.gradients import gradients_of
from fusecheck.eager.unsound_norms import guarding_norms
from fusecheck.ir.case import Options, Program


def input_gradients(
    program: Program, arguments: Sequence[Any], outputs: Any, options: Options
) -> dict[str, Tensor]:
    """By the names of the inputs that require grad. Empty if the outputs are malformed."""
    pairs = zip(program.inputs, arguments, strict=True)
    tracked = {parameter.name: x for parameter, x in pairs if parameter.requires_grad}
    sound = isinstance(outputs, tuple | list) and all(isinstance(x, Tensor) for x in outputs)
    if not tracked or not sound:
        return {}
    twice, layout = options.double_backward, options.gradient_layout
    found = gradients_of(list(outputs), list(tracked.values()), twice=twice, layout=layout)
    return dict(zip(tracked, found, strict=True))


def has_backward(program: Program, arguments: Sequence[Any], options: Options) -> bool:
    """Whether some output requires grad, and eager can take its gradient on the CPU."""
    arguments = tracking_gradients(program, arguments)
    try:
        with guarding_norms(program):
            outputs = eager_function(program, "cpu", options.autocast)(*arguments)
        input_gradients(program, arguments, outputs, options)
    except (RuntimeError, TypeError, IndexError):
        # An op has no derivative or takes a tensor as a number, or a write spoils what one saved.
        return False
    return any(output.requires_grad for output in outputs)
