"""The dispatch modes under which a kernel or its reference runs."""

import functools
import inspect
import re
import sys
import types
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import _disable_current_modes

from fusecheck.eager.arguments import dtype_name
from fusecheck.eager.aten import EagerMode, tensors_of
from fusecheck.ir.dtypes import FLOAT8
from fusecheck.oracle.bounds.rounding import epsilon, working_dtype
from fusecheck.oracle.estimate.perturbation import Perturbation

_NORMS = re.compile(r"_?(native|fused)_(layer|group|rms|batch)_norm(_backward)?\.default")
# What a kernel's wrapper does before its launch, and so before it may fall back.
_PREPARING = re.compile(r"aten\.(clone|(new_)?(empty|zeros)\w*)\.")
_ATEN = torch.ops.aten
_SOFTMAXES = {
    getattr(_ATEN, name).default for name in ("_softmax", "_safe_softmax", "_log_softmax")
}


class _Mode(EagerMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, op: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._call(op, args, kwargs or {})

    def _call(self, op: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError


class Largest(_Mode):
    """Counts the elements of the largest tensor that is made."""

    elements = 0

    def _call(self, op: Any, args: Any, kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        self.elements = max([self.elements, *(x.numel() for x in tensors_of(result))])
        return result


class InSteps(_Mode):
    """Goes inside a perturbation, and suits it to a kernel."""

    def __init__(self, perturbation: Perturbation) -> None:
        super().__init__()
        self._perturbation = perturbation

    def _call(self, op: Any, args: Any, kwargs: Any) -> Any:
        # A norm's terms cancel inside it, where the errors of its operands alone would not show.
        if op in decomposition_table and _NORMS.fullmatch(op.__name__):
            with self:
                return decomposition_table[op](*args, **kwargs)
        result = op(*args, **kwargs)
        is_quantised = op is _ATEN._to_copy.default and dtype_name(result.dtype) in FLOAT8
        if (is_quantised or op in _SOFTMAXES) and result.numel():
            with _disable_current_modes():
                self._perturbation.write(result, self._adjusted(op, args, result))
        return result

    def _adjusted(self, op: Any, args: Any, result: Tensor) -> Tensor:
        perturbation = self._perturbation
        operand, values = perturbation.read(args[0]), perturbation.read(result)
        if op is _ATEN._to_copy.default:
            # A cast to float8 is made to quantise, and as a mere error would decide nothing.
            return operand.to(result).double()
        # A kernel may subtract each row's logsumexp, which it has rounded.
        largest = operand.amax(args[1], keepdim=True).nan_to_num(0, 0, 0)
        error = perturbation.noise(largest) * largest * 4 * epsilon(working_dtype(result.dtype))
        return values + error if op is _ATEN._log_softmax.default else values * error.exp()


def _code_of(function: Any) -> object:
    """Its own, and not that of a decorator such as torch.no_grad."""
    function = function.func if isinstance(function, functools.partial) else function
    return getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)


class Watched(_Mode):
    """The kernel, as a function that tells whether it did nothing but call its reference."""

    def __init__(self, kernel: Any, reference: Any) -> None:
        super().__init__()
        self._kernel, self.named_parameters = kernel, getattr(kernel, "named_parameters", dict)
        # Two closures of one function share its code, and only modules can then be told apart.
        is_shared = _code_of(kernel) is _code_of(reference)
        is_module = isinstance(reference, torch.nn.Module)
        self._code = _code_of(reference) if is_module or not is_shared else None
        self._module = reference if is_module else None
        self._called = self._worked = False

    @property
    def fell_back(self) -> bool:
        return self._called and not self._worked

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._called = self._worked = False
        with self:
            return self._kernel(*args, **kwargs)

    def _call(self, op: Any, args: Any, kwargs: Any) -> Any:
        if self._code and not (self._worked or getattr(op, "is_view", False)):
            frame: types.FrameType | None = sys._getframe()
            while frame and not self._is_reference(frame):
                frame = frame.f_back
            self._called |= bool(frame)
            self._worked = not (frame or _PREPARING.match(str(op)))
        return op(*args, **kwargs)

    def _is_reference(self, frame: types.FrameType) -> bool:
        """Two modules may share a class, and then differ in their parts."""
        is_own = frame.f_code is self._code
        return is_own and (self._module is None or frame.f_locals.get("self") is self._module)
