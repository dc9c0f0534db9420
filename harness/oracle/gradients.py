"""Comparing the gradients that compiled code gives a case's inputs with eager's."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from fusecheck.eager.arguments import arguments_over, tracking_gradients
from fusecheck.eager.execute import eager_function
from fusecheck.eager.gradients import gradients_of
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Call, Case, Program
from fusecheck.ir.verdict import Failure
from fusecheck.oracle.bounds.reference import Expected
from fusecheck.oracle.elements import explained, wrong_elements
from fusecheck.oracle.estimate.perturbation import Perturbation
from fusecheck.oracle.estimate.samples import Estimate

WRONG_REQUIRES_GRAD = "wrong requires_grad"


def input_gradients(
    program: Program, arguments: Sequence[Any], outputs: Any, twice: bool = False
) -> dict[str, Tensor]:
    """By the names of the inputs that require grad. Empty if the outputs are malformed."""
    pairs = zip(program.inputs, arguments, strict=True)
    tracked = {parameter.name: x for parameter, x in pairs if parameter.requires_grad}
    sound = isinstance(outputs, tuple | list) and all(isinstance(x, Tensor) for x in outputs)
    if not tracked or not sound:
        return {}
    found = gradients_of(list(outputs), list(tracked.values()), twice=twice)
    return dict(zip(tracked, found, strict=True))


class GradientReference:
    """Eager's gradients for one call, with estimated bounds. Raises InvalidCase."""

    def __init__(self, case: Case, call: Call, storages: list[Tensor], device: str) -> None:
        self._program, self._call, self._storages = case.program, call, storages
        self._function = eager_function(case.program, device)
        self._twice = case.options.double_backward
        outputs, self._eager = self._run()
        self._requires_grad = [output.requires_grad for output in outputs]
        self._estimate = Estimate(self._sample, self._eager)

    def _run(self) -> tuple[Sequence[Tensor], dict[str, Tensor]]:
        arguments = arguments_over(self._call, [storage.clone() for storage in self._storages])
        arguments = tracking_gradients(self._program, arguments)
        try:
            outputs = self._function(*arguments)
            return outputs, input_gradients(self._program, arguments, outputs, self._twice)
        except RuntimeError as error:
            raise InvalidCase(f"autograd: {str(error).partition(chr(10))[0]}") from None

    def _sample(self, perturbation: Perturbation) -> dict[str, Tensor]:
        with perturbation:
            _, gradients = self._run()
        return {name: perturbation.read(gradient) for name, gradient in gradients.items()}

    def expected(self) -> dict[str, Expected]:
        return {n: Expected(eager, self._estimate.bounds(n)) for n, eager in self._eager.items()}

    def failures(self, outputs: Sequence[Tensor], gradients: dict[str, Tensor]) -> list[Failure]:
        for index, (got, wanted) in enumerate(zip(outputs, self._requires_grad, strict=True)):
            if got.requires_grad != wanted:
                message = f"output {index} has requires_grad={not wanted}, and in eager {wanted}"
                name = self._program.outputs[index]
                pattern = WRONG_REQUIRES_GRAD
                return [Failure("gradient", message, value=name, output=index, pattern=pattern)]
        return self._estimate.confirmed(lambda: list(self._wrong_gradients(gradients)))

    def _wrong_gradients(self, gradients: dict[str, Tensor]) -> Iterator[Failure]:
        for name, expected in self.expected().items():
            got = gradients[name].detach().to(expected.eager.device)
            if (wrong := wrong_elements(got, expected)).any():
                failure = Failure("gradient", f"the gradient of input {name}", value=name)
                yield explained(failure, got, expected, wrong)
