"""Noticing a kernel that does nothing but call its reference, as after a failed import."""

import sys
import types
from typing import Any

import torch

from fusecheck.eager.aten import EagerMode


class Watched(EagerMode):
    """The kernel, as a function that tells whether its latest call fell back."""

    def __init__(self, kernel: Any, reference: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._kernel, self.named_parameters = kernel, getattr(kernel, "named_parameters", dict)
        self._code = getattr(getattr(reference, "forward", reference), "__code__", None)
        self._module = reference if isinstance(reference, torch.nn.Module) else None
        self._called = self._worked = False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @property
    def fell_back(self) -> bool:
        return self._called and not self._worked

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._called = self._worked = False
        with self:
            return self._kernel(*args, **kwargs)

    def __torch_dispatch__(self, op: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (self._worked or op.is_view or op is torch.ops.aten.clone.default):
            frame: types.FrameType | None = sys._getframe()
            while frame and not self._is_reference(frame):
                frame = frame.f_back
            self._called, self._worked = self._called or bool(frame), not frame
        return op(*args, **(kwargs or {}))

    def _is_reference(self, frame: types.FrameType) -> bool:
        """Two modules may share a class, and then differ in their parts."""
        is_own = frame.f_code is self._code
        return is_own and (self._module is None or frame.f_locals.get("self") is self._module)
