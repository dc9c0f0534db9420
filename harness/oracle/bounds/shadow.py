"""Bounds kept per storage, so that views and in-place ops need no rules of their own."""

import torch
from torch import Tensor

from fusecheck.eager.arguments import layout_of, view_of
from fusecheck.oracle.bounds.interval import Interval, forget, point


def whole_storage(tensor: Tensor) -> Tensor:
    length = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.as_strided((length,), (1,), 0)


class Shadow:
    """Holds nothing for as long as eager's own contents are the only right ones."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._flat: Interval | None = None
        self._signed_zeros = True

    def read(self, tensor: Tensor) -> Interval:
        if self._is_bitcast(tensor):
            source = self.read(tensor.view(self._dtype))
            unsure = source.inexact()
            if self._dtype.is_floating_point:
                unsure = unsure | source.lo.isnan() | source.unsure_of_sign()
            return forget(point(tensor, signed_zeros=True), unsure)
        if self._flat is None:
            return point(tensor, self._signed_zeros)
        return self._window(self._flat, tensor)

    def is_exact(self, tensor: Tensor) -> bool:
        return self._flat is None and not self._is_bitcast(tensor)

    def write(self, tensor: Tensor, bounds: Interval, *, fresh: bool = False) -> None:
        """Call after eager has written `tensor`. `fresh` says that it is a new result."""
        self._signed_zeros &= bounds.signed_zeros
        if self._is_bitcast(tensor):
            tensor = tensor.view(self._dtype)
            bounds = forget(point(tensor), torch.ones_like(tensor, dtype=torch.bool))
        if self._flat is None:
            if bounds.is_point and bool((bounds.lo == tensor).all()):
                return
            contents = point(whole_storage(tensor).view(self._dtype)).lo
            widened = contents.dtype != self._dtype
            self._flat = Interval(contents if widened else contents.clone(), contents.clone())
        window = self._window(self._flat, tensor)
        # The bounds may look into this very storage.
        lo, hi = (bounds.lo, bounds.hi) if fresh else (bounds.lo.clone(), bounds.hi.clone())
        window.lo.copy_(lo)
        window.hi.copy_(hi)

    def _is_bitcast(self, tensor: Tensor) -> bool:
        return tensor.dtype != self._dtype and not self._dtype.is_complex

    def _window(self, flat: Interval, tensor: Tensor) -> Interval:
        if self._dtype.is_complex and not tensor.is_complex():
            flat = flat.map(lambda ends: torch.view_as_real(ends).flatten())
        layout = layout_of(tensor)
        return Interval(view_of(flat.lo, layout), view_of(flat.hi, layout), self._signed_zeros)
