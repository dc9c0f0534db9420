"""What a correct kernel may give for one call: the reference's results, within estimated bounds.

A kernel need not follow the reference's steps. So each step may err by more than a compiler's.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from fusecheck.check.kernel.calls import Call, dense_inputs, results_of, tracking
from fusecheck.check.kernel.modes import InSteps
from fusecheck.check.kernel.subject import Subject
from fusecheck.errors import InvalidCase
from fusecheck.ir.verdict import Failure
from fusecheck.oracle.bounds.interval import Interval, forget, from_parts, hull, point
from fusecheck.oracle.bounds.reference import Expected
from fusecheck.oracle.bounds.rounding import rounded, widened, working_dtype
from fusecheck.oracle.elements import explained, wrong_elements
from fusecheck.oracle.estimate.perturbation import ULPS, Perturbation, is_inexact
from fusecheck.oracle.estimate.samples import Estimate

GRADIENT = "the gradient of "
_HALVES = (torch.bfloat16, torch.float16)
_PRODUCTS = ("convolution", "mm", "mv", "dot")


@contextlib.contextmanager
def as_invalid() -> Iterator[None]:
    """The reference says which inputs make sense."""
    try:
        yield
    except Exception as error:
        raise InvalidCase(f"{type(error).__name__}: {error}") from error


class Expectation:
    """Creating one runs the reference, which may raise anything."""

    def __init__(
        self, subject: Subject, call: Call, device: str, scales: dict[str, float] | None = None
    ) -> None:
        """`scales` holds the size of each result on the example."""
        self._subject, self._call, self._device = subject, call, device
        tensors = tracking(call, dense_inputs(call, device))
        versions = {name: x._version for name, x in tensors.items()}
        self.results = results_of(subject.reference, call, tensors)
        self.written = {
            name
            for name, x in tensors.items()
            if x._version != versions[name] or differ(x, call.tensors[name].values)
        }
        unwritten = {f"input {name}" for name in tensors.keys() - self.written}
        self.computed = {
            label: x.detach()
            for label, x in self.results.items()
            if isinstance(x, Tensor) and label not in unwritten
        }
        self._scales = scales or {}
        # Whether anything may stand for a NaN, as where the reference has left its domain.
        self.frees_nan = True
        # Whether a result has passed only because nothing is known of it.
        self.is_undecided = False
        self._estimates: dict[tuple[bool, torch.dtype], Estimate[str]] = {}

    def is_finite(self, label: str) -> Tensor:
        x = self.computed[label]
        return (x.float() if x.element_size() == 1 else x).isfinite()

    def scale(self, label: str) -> float:
        x = self.computed[label]
        return (
            float(point(x).lo.abs().nan_to_num(0, 0, 0).mean())
            if is_inexact(x) and x.numel()
            else 0
        )

    def failure(self, like: Failure, got: Tensor) -> Failure | None:
        """`like`, with the elements of `got` that are wrong, if any are."""
        label, eager = like.value, self.results[like.value].detach()
        got = got.detach().to(eager.device)
        if label not in self.computed:
            expected = Expected(eager)
        elif not wrong_elements(got, self._widened(label, point(eager))).any():
            return None
        else:
            estimate = self._estimate(label)
            estimate.confirmed(
                lambda: [label] * bool(wrong_elements(got, self.expected(label)).any())
            )
            expected = self.expected(label)
            self.is_undecided |= bool(expected.bounds and expected.bounds.unknown().all())
        wrong = wrong_elements(got, expected)
        return explained(like, got, expected, wrong) if wrong.any() else None

    def expected(self, label: str) -> Expected:
        own = point(self.computed[label])
        return self._widened(label, hull(self._estimate(label).bounds(label) or own, own))

    def _widened(self, label: str, bounds: Interval) -> Expected:
        """Another formula, such as tanh from a sigmoid, errs by a usual result's last places."""
        eager = self.computed[label]
        if not is_inexact(eager):
            return Expected(eager, bounds)
        dtype = eager.dtype.to_real()
        error = ULPS * torch.finfo(working_dtype(dtype)).eps
        floor = error * max(self.scale(label), self._scales.get(label, 0))
        floor = max(floor, torch.finfo(dtype).eps * self.scale(label) * (dtype in _HALVES))

        def wide(part: Interval) -> Interval:
            return rounded(widened(part, error, floor), dtype)

        bounds = from_parts(*map(wide, bounds.parts())) if eager.is_complex() else wide(bounds)
        return Expected(eager, forget(bounds, point(eager).lo.isnan() & self.frees_nan))

    def _estimate(self, label: str) -> Estimate[str]:
        key = self._precision(label)
        if key not in self._estimates:
            alike = {n: x for n, x in self.computed.items() if self._precision(n) == key}
            self._estimates[key] = Estimate(self._sampler(*key), alike)
        return self._estimates[key]

    def _precision(self, label: str) -> tuple[bool, torch.dtype]:
        """Whether a result is a gradient, and the dtype in which the kernel may hold its steps."""
        is_gradient = label.startswith(GRADIENT)
        # A backward pass starts from what the forward pass has stored.
        dtypes = {x.dtype for n, x in self.computed.items() if is_gradient or n == label}
        coarsest = (dtype for dtype in (*_HALVES, torch.float32) if dtype in dtypes)
        return is_gradient, next(coarsest, torch.float64)

    def _sampler(self, is_gradient: bool, dtype: torch.dtype) -> Callable[..., dict[str, Tensor]]:
        call = self._call if is_gradient else self._call._replace(gradient_layout="")
        longest = max((n for x in call.tensors.values() for n in x.values.shape), default=1)
        # Added one by one, the terms of a sum err by the root of their number.
        of_sums = torch.finfo(working_dtype(dtype)).eps * math.sqrt(longest)
        error = max(torch.finfo(dtype).eps, of_sums)
        on_gpu = self._subject.device != "cpu"
        cut = _PRODUCTS if self._subject.tf32 else _PRODUCTS[:1] * on_gpu
        reference, numbers = self._subject.reference, itertools.count()

        def sample(perturbation: Perturbation) -> dict[str, Tensor]:
            perturbation.least_error, perturbation.cuts_factors = error, cut
            # Gradients underflow in float16, and a kernel may have scaled them down first.
            perturbation.least_size = torch.finfo(dtype).tiny * (16 if is_gradient else 1)
            tensors, number = dense_inputs(call, self._device), next(numbers)
            for x in tensors.values() if is_gradient and number else ():
                if x.is_floating_point() and x.dtype != torch.float64:
                    perturbation.write(x, _untied(x, number, perturbation))
            tensors = tracking(call, tensors)
            with as_invalid(), sdpa_kernel(SDPBackend.MATH), perturbation, InSteps(perturbation):
                found = results_of(reference, call, tensors)
            return {n: perturbation.result(x) for n, x in found.items() if n in self.computed}

        return sample


def _untied(x: Tensor, number: int, perturbation: Perturbation) -> Tensor:
    """Values that round to `x`, so that at a tie or a kink each side wins in some sample."""
    values = x.double()
    ramp = torch.linspace(1, 2, x.numel(), dtype=torch.float64, device=x.device).view(x.shape)
    nudge = ramp * (-1) ** (number // 2) if number <= 4 else perturbation.noise(values)
    return values + nudge * (values.abs().nan_to_num(0, 0, 0) + 2**-200) * 2**-27


def differ(first: Tensor, second: Tensor) -> bool:
    first, second = first.detach(), second.detach().to(first.device)
    return first.shape != second.shape or bool(wrong_elements(first, Expected(second)).any())
