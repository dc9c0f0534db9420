"""Estimating from float64 runs how far rounding can move a function's results."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from fusecheck.errors import UsageError
from fusecheck.oracle.bounds.interval import Interval, forget, from_parts, point

# Takes the input storages, and returns them as they end up, followed by the outputs.
Run = Callable[[list[Tensor]], list[Tensor]]

# A compiler's rounding error may be this many times eager's largest in the same tensor.
EAGER_ERRORS = 4
# Added to each element's bound. Half precision is computed in float32 and rounded at the end.
ULPS, HALF_ULPS = 16, 2
# Eager may be lucky where terms cancel. Moving the inputs by an ulp shows where that can be.
NUDGED_RUNS, NUDGE_ERRORS = 3, 32

# Eager may compute these exactly where another correct algorithm does not.
_ROUNDING_OP = re.compile(
    r"div|mean|var|std|norm|avg|sqrt|reciprocal|pow|exp(?!and)|log(?!ical)|softmax|lerp|cos"
    r"|(?<!i)sin|(?<!s)tan|sigmoid|erf|(?<!r)elu|silu|fft|linalg|conv|sample|attention"
)


def estimated_bounds(run: Run, initial: list[Tensor], eager: list[Tensor]) -> list[Interval | None]:
    """One for each of `eager`; None where only eager's own value is right."""
    generator = torch.Generator().manual_seed(0)
    starts = [[_widened(storage) for storage in initial]]
    starts += [[_nudged(storage, generator) for storage in initial] for _ in range(NUDGED_RUNS)]
    mode = _Float64()  # type: ignore[no-untyped-call]
    runs = []
    for storages in starts:
        # A function that cannot run in float64 is left with some ulp of its largest result.
        with contextlib.suppress(UsageError, TypeError), _default_float64(), mode:
            results = run(storages)
            if [result.shape for result in results] == [tensor.shape for tensor in eager]:
                runs.append(results)
        if not runs:
            return [_bounds(tensor, [tensor], rounds=True) for tensor in eager]
    return [_bounds(tensor, [r[i] for r in runs], mode.rounds) for i, tensor in enumerate(eager)]


def _wide_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(_wide_dtype(tensor.dtype), copy=True)


def _nudged(storage: Tensor, generator: torch.Generator) -> Tensor:
    wide = _widened(storage)
    if wide.is_floating_point() or wide.is_complex():
        parts = torch.view_as_real(wide) if wide.is_complex() else wide
        ulp = min(torch.finfo(storage.dtype).eps, torch.finfo(torch.float32).eps)
        noise = (2 * torch.rand(parts.shape, generator=generator) - 1).to(parts)
        # Whole numbers are exact, and moving them would flip comparisons that no compiler may.
        parts.copy_(torch.where(parts == parts.round(), parts, parts + parts * noise * ulp))
    return wide


@contextlib.contextmanager
def _default_float64() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class _Float64(TorchDispatchMode):
    """Widens the function's own casts and constants too."""

    rounds = False

    def __torch_dispatch__(
        self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if op is torch.ops.aten.view.dtype:
            raise TypeError("the bits of a float64 mean something else")
        self.rounds |= bool(_ROUNDING_OP.search(op.__name__))

        def widened(value: Any) -> Any:
            if isinstance(value, Tensor) and value.dtype != _wide_dtype(value.dtype):
                return _widened(value)
            return _wide_dtype(value) if isinstance(value, torch.dtype) else value

        return op(*map(widened, args), **{k: widened(v) for k, v in (kwargs or {}).items()})


def _bounds(eager: Tensor, runs: list[Tensor], rounds: bool) -> Interval | None:
    """The first of `runs` had the true inputs."""
    if eager.is_complex():
        # Either part may be far smaller than the terms that it was computed from.
        real, imag = (
            _float_bounds(part(eager), [part(run) for run in runs], eager.abs())
            for part in (torch.real, torch.imag)
        )
        return from_parts(real, imag)
    if not eager.is_floating_point():
        unsure = torch.stack([run != eager for run in runs]).any(0)
        return forget(point(eager), unsure) if unsure.any() else None
    exact = runs[0].double().isclose(eager.double(), 0, 0, equal_nan=True).all()
    if eager.dtype == torch.float64:
        # Agreeing with itself proves nothing, unless float32 holds the values too.
        exact = exact & eager.float().double().isclose(eager, 0, 0, equal_nan=True).all()
    return None if exact and not rounds else _float_bounds(eager, runs, eager.abs())


def _float_bounds(eager: Tensor, runs: list[Tensor], magnitude: Tensor) -> Interval:
    info, centre, true = torch.finfo(eager.dtype), eager.double(), runs[0].double()
    if not eager.numel():
        return point(eager)
    magnitude = magnitude.double().nan_to_num(0, 0, 0)
    # Over the whole tensor: where constants cancel, only other elements show that eager was lucky.
    error = (centre - true).abs().nan_to_num(0, 0, 0).max()
    ulps = ULPS if info.bits >= 32 else HALF_ULPS
    if runs[0].dtype == eager.dtype:
        # No wider run shows eager's own error.
        error = error + ulps * info.eps * magnitude.max()
    spread = torch.stack([(run.double() - true).abs().nan_to_num(0, 0, 0) for run in runs]).amax(0)
    radius = EAGER_ERRORS * error + NUDGE_ERRORS * spread + ulps * info.eps * magnitude + info.tiny
    # Where only one of the runs overflows or gives NaN, a compiler may side with either.
    finite = centre.isfinite() & true.isfinite()
    unsure = ~finite & ~centre.isclose(true, 0, 0, equal_nan=True)
    return forget(Interval(centre - radius, centre + radius), unsure)
