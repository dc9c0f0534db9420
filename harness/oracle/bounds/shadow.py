"""Bounds kept per storage, so that views and in-place ops need no rules of their own."""

from collections.abc import Callable

import torch
from torch import Tensor

from fusecheck.eager.arguments import layout_of, view_of
from fusecheck.oracle.bounds.interval import Interval, forget, from_parts, point


def whole_storage(tensor: Tensor) -> Tensor:
    length = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.as_strided((length,), (1,), 0)


def _touched(marks: Tensor, size: int, other: int) -> Tensor:
    """Of a storage's elements of `size` bytes, for its elements of `other` bytes."""
    if size >= other:
        return marks.repeat_interleave(size // other)
    ratio = other // size
    return torch.nn.functional.pad(marks, (0, -len(marks) % ratio)).view(-1, ratio).any(1)


def _negated(x: Interval) -> Interval:
    return Interval(-x.hi, -x.lo, x.signed_zeros)


def _conjugated(x: Interval) -> Interval:
    real, imag = x.parts()
    return from_parts(real, _negated(imag))


def _as_stored(tensor: Tensor) -> tuple[Tensor, Callable[[Interval], Interval]] | None:
    """For a lazily conjugated or negated view: the plain one, and what turns one into the other."""
    if tensor.is_conj():
        return tensor.conj(), _conjugated
    return (torch._neg_view(tensor), _negated) if tensor.is_neg() else None


class Shadow:
    """Holds nothing for as long as eager's own contents are the only right ones."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._flat: Interval | None = None
        self._signed_zeros = True

    def read(self, tensor: Tensor) -> Interval:
        if stored := _as_stored(tensor):
            return stored[1](self.read(stored[0]))
        if self._is_bitcast(tensor):
            source = self.read(self._whole(tensor))
            unsure = source.inexact() | self._dtype.is_complex
            if self._dtype.is_floating_point:
                unsure = unsure | source.lo.isnan() | source.unsure_of_sign()
            unsure = _touched(unsure, self._dtype.itemsize, tensor.itemsize)
            return forget(point(tensor, signed_zeros=True), view_of(unsure, layout_of(tensor)))
        if self._flat is None:
            return point(tensor, self._signed_zeros)
        return self._window(self._flat, tensor)

    def is_exact(self, tensor: Tensor) -> bool:
        return self._flat is None and not self._is_bitcast(tensor)

    def write(self, tensor: Tensor, bounds: Interval, *, fresh: bool = False) -> None:
        """Call after eager has written `tensor`. `fresh` says that it is a new result."""
        if stored := _as_stored(tensor):
            self.write(stored[0], stored[1](bounds), fresh=fresh)
            return
        self._signed_zeros &= bounds.signed_zeros
        if self._is_bitcast(tensor):
            marks = torch.zeros_like(whole_storage(tensor), dtype=torch.bool)
            view_of(marks, layout_of(tensor)).fill_(True)
            marks = _touched(marks, tensor.itemsize, self._dtype.itemsize)
            tensor, fresh = self._whole(tensor), False
            bounds = forget(self.read(tensor), marks[: len(tensor)])
        if self._flat is None:
            if bounds.is_point and bool((bounds.lo == point(tensor).lo).all()):
                return
            contents = point(self._whole(tensor)).lo
            widened = contents.dtype != self._dtype
            self._flat = Interval(contents if widened else contents.clone(), contents.clone())
        window = self._window(self._flat, tensor)
        # The bounds may look into this very storage.
        lo, hi = (bounds.lo, bounds.hi) if fresh else (bounds.lo.clone(), bounds.hi.clone())
        window.lo.copy_(lo)
        window.hi.copy_(hi)

    def _is_bitcast(self, tensor: Tensor) -> bool:
        is_part = self._dtype.is_complex and tensor.dtype == self._dtype.to_real()
        return tensor.dtype != self._dtype and not is_part

    def _whole(self, tensor: Tensor) -> Tensor:
        return tensor.new_empty(0, dtype=self._dtype).set_(tensor.untyped_storage())

    def _window(self, flat: Interval, tensor: Tensor) -> Interval:
        if self._dtype.is_complex and not tensor.is_complex():
            flat = flat.map(lambda ends: torch.view_as_real(ends).flatten())
        layout = layout_of(tensor)
        return Interval(view_of(flat.lo, layout), view_of(flat.hi, layout), self._signed_zeros)
