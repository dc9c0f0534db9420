"""Comparing the gradients that compiled code gives a case's inputs with eager's."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from fusecheck.eager.arguments import arguments_over, tracking_gradients
from fusecheck.eager.backward import input_gradients
from fusecheck.eager.execute import eager_function
from fusecheck.eager.unsound_norms import guarding_norms
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Call, Case
from fusecheck.ir.verdict import Failure
from fusecheck.oracle.autocast import autocast_reference
from fusecheck.oracle.bounds.reference import Expected, run_reference
from fusecheck.oracle.elements import decided, explained, wrong_elements
from fusecheck.oracle.estimate.perturbation import Perturbation, is_inexact
from fusecheck.oracle.estimate.samples import Estimate
from fusecheck.oracle.ties import Subgradients, may_have_ties

WRONG_REQUIRES_GRAD = "wrong requires_grad"


class GradientReference:
    """Eager's gradients for one call, with estimated bounds. Raises InvalidCase."""

    def __init__(self, case: Case, call: Call, storages: list[Tensor], device: str) -> None:
        self._program, self._call, self._storages = case.program, call, storages
        self._function = eager_function(case.program, device, case.options.autocast)
        self._options, self._device = case.options, device
        outputs, self._eager = self._run(guarding_norms(case.program))
        self._requires_grad = [output.requires_grad for output in outputs]
        self._estimate = Estimate(self._sample, self._eager, of_gradients=True)

    def _run(
        self, forward: contextlib.AbstractContextManager[Any] | None = None
    ) -> tuple[Sequence[Tensor], dict[str, Tensor]]:
        arguments = arguments_over(self._call, [storage.clone() for storage in self._storages])
        arguments = tracking_gradients(self._program, arguments)
        try:
            with forward or contextlib.nullcontext():
                outputs = self._function(*arguments)
            return outputs, input_gradients(self._program, arguments, outputs, self._options)
        except (RuntimeError, IndexError) as error:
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
        found = self._estimate.confirmed(lambda: list(self._wrong_gradients(gradients)))
        if not may_have_ties(self._program):
            return found
        return [f for f in found if not self._subgradients.include(f.value, gradients[f.value])]

    @functools.cached_property
    def _subgradients(self) -> Subgradients:
        return Subgradients(lambda forward: self._run(forward)[1], self._eager)

    @functools.cached_property
    def _meets_a_pole(self) -> bool:
        """Whether rounding leaves some float of the forward pass without bounds."""
        reference = autocast_reference if self._options.autocast else run_reference
        whole = replace(self._program, outputs=tuple(self._program.results))
        found = reference(whole, self._call, self._storages, self._device)
        return any(
            x.bounds is not None and is_inexact(x.eager) and x.bounds.unknown().any()
            for x in (*found.outputs, *found.storages)
        )

    def _wrong_gradients(self, gradients: dict[str, Tensor]) -> Iterator[Failure]:
        for name, expected in self.expected().items():
            got = gradients[name].detach().to(expected.eager.device)
            wrong = wrong_elements(got, expected)
            if wrong.any() and self._meets_a_pole:
                # There, scattered samples say nothing of how far the next one may lie.
                # An infinity takes its sign from a zero's, which no sample changes.
                wrong &= decided(expected) & ~(expected.eager.isinf() & got.isinf())
            if wrong.any():
                failure = Failure("gradient", f"the gradient of input {name}", value=name)
                yield explained(failure, got, expected, wrong)
