"""PyTorch's spellings of reductions, scans, sorts and matrix products."""

from typing import Any

import torch
from torch import Tensor

from fusecheck.readers.pytorch.pointwise import cast
from fusecheck.readers.pytorch.recorder import Declined, Recorder, axis, spelled, whole_numbers


def _axes(x: Tensor, dim: Any) -> tuple[int, ...]:
    given = () if dim is None else whole_numbers(dim)
    return tuple(axis(d, x.ndim) for d in given) or tuple(range(x.ndim))


def _spell_over_axes(name: str) -> None:
    @spelled(name)
    def reduce(
        r: Recorder, x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
    ) -> Tensor:
        dims = _axes(x, dim)
        return cast(r, r.emit(name, cast(r, x, dtype), dims=dims, keepdim=keepdim), dtype)


def _spell_over_one_axis(name: str) -> None:
    @spelled(name)
    def reduce(
        r: Recorder, x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
    ) -> Tensor:
        dims, rank = _axes(x, dim), x.ndim
        x = cast(r, x, dtype)
        if dim is None and rank != 1:
            x = r.emit(name, r.emit("reshape", x, shape=(-1,)), dim=0, keepdim=False)
            return cast(r, r.emit("reshape", x, shape=(1,) * rank) if keepdim else x, dtype)
        for each in sorted(dims, reverse=True):
            x = r.emit(name, x, dim=each, keepdim=keepdim)
        return cast(r, x, dtype)


def _spell_extremum(name: str, pairwise: str) -> None:
    @spelled(name)
    def extremum(r: Recorder, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
        if isinstance(dim, Tensor):
            return r.emit(pairwise, x, dim)
        values = r.emit(f"a{name}", x, dims=_axes(x, dim), keepdim=keepdim)
        if dim is None:
            return values
        numbers = cast(r, x, torch.uint8) if x.dtype == torch.bool else x
        indices = r.emit(f"arg{name}", numbers, dim=axis(dim, x.ndim), keepdim=keepdim)
        return getattr(torch.return_types, name)(map(r.dropped_if_unused, (values, indices)))

    @spelled(f"cum{name}")
    def running(r: Recorder, x: Tensor, dim: int) -> Any:
        values = r.emit(f"cum{name}", x, dim=axis(dim, x.ndim))
        indices = getattr(x, f"cum{name}")(dim).indices
        return getattr(torch.return_types, f"cum{name}")(
            (values, r.refused_if_used(indices, f"the indices of cum{name}"))
        )


def _spell_along(name: str) -> None:
    @spelled(name)
    def along(r: Recorder, x: Tensor, dim: int, dtype: Any = None, _stacklevel: int = 0) -> Tensor:
        # ATen's _softmax has a flag in this place.
        dtype = torch.float32 if dtype is True else dtype or None
        return cast(r, r.emit(name, cast(r, x, dtype), dim=axis(dim, x.ndim)), dtype)


def _spell_variance(name: str, *ops: str) -> None:
    @spelled(name)
    def variance(
        r: Recorder,
        x: Tensor,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: Any = None,
    ) -> Any:
        correction = unbiased if correction is None else correction
        if isinstance(dim, bool) or correction != int(correction):
            raise Declined
        dims = _axes(x, dim)
        parts = [
            r.emit(op, x, dims=dims, correction=int(correction), keepdim=keepdim) for op in ops
        ]
        return parts[0] if len(parts) == 1 else tuple(map(r.dropped_if_unused, parts))


for _name in ("sum", "mean", "amax", "amin"):
    _spell_over_axes(_name)
for _name in ("prod", "any", "all", "argmax", "argmin"):
    _spell_over_one_axis(_name)
for _name in ("cumsum", "cumprod", "softmax", "log_softmax"):
    _spell_along(_name)
_spell_extremum("max", "maximum")
_spell_extremum("min", "minimum")
_spell_variance("var", "var")
_spell_variance("var_mean", "var_mean_var", "var_mean_mean")


@spelled("topk")
def _topk(
    r: Recorder, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    if not sorted:
        raise Declined
    values = r.emit("topk", x, k=k, dim=axis(dim, x.ndim), largest=largest)
    indices = r.refused_if_used(x.topk(k, dim, largest).indices, "the indices of topk")
    return torch.return_types.topk((values, indices))


@spelled("argsort")
def _argsort(
    r: Recorder, x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    if not stable:
        raise Declined
    return r.emit("argsort", x, dim=axis(dim, x.ndim), descending=descending)


@spelled("matmul", "mm", "bmm", "mv", "dot")
def _matmul(r: Recorder, x: Tensor, other: Tensor) -> Tensor:
    return r.emit("matmul", x, other)


@spelled("addmm")
def _addmm(r: Recorder, bias: Tensor, mat1: Tensor, mat2: Tensor) -> Tensor:
    return r.emit("linear", mat1, r.emit("permute", mat2, dims=(1, 0)), bias)


@spelled("linear")
def _linear(r: Recorder, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return r.emit("linear", x, weight, *([] if bias is None else [bias]))
