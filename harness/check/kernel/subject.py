"""What is checked: a kernel, its reference, an example and the user's conditions."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves

from fusecheck.check.kernel.loading import KERNELBENCH, example_of, functions_of, run_source
from fusecheck.check.kernel.values import is_float
from fusecheck.eager.reachable import is_plain_tensor, named_arguments
from fusecheck.eager.user_file import made_arguments
from fusecheck.errors import UsageError
from fusecheck.ir.dtypes import FLOAT
from fusecheck.ops.vocabulary import checked_names
from fusecheck.readers.pytorch.devices import OnDevice
from fusecheck.readers.pytorch.module import MEND_FILE, blamed

_NAMES = ("kernel", "reference", "make_inputs")
_SETTINGS = ("DTYPES", "PINNED", "precondition", "TF32", "NON_FINITE", "SCRATCH")


@dataclass
class Subject:
    """Raises UsageError if its parts do not fit."""

    # The file, or whatever else an error message should name.
    origin: str
    device: str
    kernel: Callable[..., Any]
    reference: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dtypes: Iterable[Any] = ()
    pinned: Mapping[str, Iterable[int]] | None = None
    precondition: Callable[..., Any] | None = None
    tf32: bool = False
    non_finite: bool = False
    scratch: Iterable[str] = ()

    def __post_init__(self) -> None:
        self.example = self.args, self.kwargs
        self.leaves = tree_leaves(self.example)
        if not any(map(torch.is_tensor, self.leaves)):
            self._refuse(
                "the example holds no tensor. Give the kernel's arguments, with the tensors alone "
                "or in tuples, lists or dicts"
            )
        for role in ("kernel", "reference", *["precondition"] * (self.precondition is not None)):
            self._require_function(role, getattr(self, role))
        if self.kernel is self.reference:
            self._refuse("the kernel is the reference itself. Write the reference in plain PyTorch")
        if not all(map(is_plain_tensor, self.tensors.values())):
            self._refuse("an input is sparse, nested, quantized or meta. Give ordinary tensors")
        if not isinstance(self.dtypes, list | tuple | set):
            self._refuse("the dtypes must be a list, such as [torch.float16, torch.bfloat16]")
        self.dtypes = sorted(checked_names("dtype", self.dtypes, FLOAT)) if self.dtypes else []
        if self.dtypes and not any(map(is_float, self.tensors.values())):
            self._refuse("dtypes are listed, but no input is a float that could take them")
        if not isinstance(self.tf32, bool) or not isinstance(self.non_finite, bool):
            self._refuse("TF32 and NON_FINITE must be True or False")
        is_list = isinstance(self.scratch, list | tuple | set)
        if not is_list or not all(name in [*self.tensors] for name in self.scratch):
            self._refuse(f"the scratch inputs must be a list of some of {[*self.tensors]}")
        self.pinned_axes = self._pinned_axes()

    def _refuse(self, why: str) -> None:
        raise UsageError(f"{self.origin}: {why}.")

    def _require_function(self, role: str, function: Any) -> None:
        if type(function).__module__.startswith("triton."):
            self._refuse(
                f"{role} is a Triton kernel, which needs a grid. Rename it, and make {role} the "
                "Python function that launches it"
            )
        if inspect.isclass(function) or not callable(function):
            self._refuse(
                f"{role} must be a function or a module's instance, not {function!r:.60}. "
                "For an autograd.Function, give its .apply"
            )
        try:
            signature = inspect.signature(getattr(function, "forward", function))
        except (TypeError, ValueError):
            return
        try:
            signature.bind(*self.args, **self.kwargs)
        except TypeError as error:
            self._refuse(f"{role} cannot take the example: {error}. Give both the same arguments")

    def _pinned_axes(self) -> set[tuple[str, int]]:
        try:
            pinned = dict(self.pinned or {}).items()
            return {(n, range(self.tensors[n].ndim)[axis]) for n, axes in pinned for axis in axes}
        except (LookupError, TypeError, ValueError):
            shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in self.tensors.items())
            raise UsageError(
                f"{self.origin}: cannot pin {self.pinned!r}. Map names of inputs to lists of their "
                f'axes, as in {{"{next(iter(self.tensors))}": [-1]}}. The inputs are {shapes}.'
            ) from None

    @functools.cached_property
    def names(self) -> list[str]:
        """For each leaf of the example. A tensor that is passed twice has one name."""
        choices = [named_arguments(f, *self.example) for f in (self.reference, self.kernel)]
        named = min(choices, key=lambda each: sum(name.startswith("args[") for name in each))
        names, first = [], dict[int, str]()
        for name, argument in named.items():
            for path, leaf in tree_flatten_with_path(argument)[0]:
                own = name + keystr(path)
                names.append(first.setdefault(id(leaf), own) if torch.is_tensor(leaf) else own)
        return names

    @functools.cached_property
    def tensors(self) -> dict[str, Tensor]:
        pairs = zip(self.names, self.leaves, strict=True)
        return {name: x for name, x in pairs if isinstance(x, Tensor)}

    def device_of(self, name: str) -> str:
        """Beside tensors on a GPU, one on the CPU is meant to be there."""
        is_placed = any(x.device.type == self.device for x in self.tensors.values())
        return str(self.tensors[name].device) if is_placed else self.device


def read_subject(text: str, filename: str, device: str) -> Subject:
    """Runs the file. Raises UsageError."""
    with blamed(filename, "loading the file", MEND_FILE):
        names = run_source(text, filename)
        _require_names(names)
        kernel, reference = functions_of(names, device)
    with blamed(filename, "making the inputs", "Return the kernel's arguments"), OnDevice(device):
        made = example_of(names)
    # A builtin, or a function of **kwargs, has no names for its parameters.
    readings = (made_arguments(function, made) for function in (reference, kernel))
    args, kwargs = max(readings, key=lambda reading: len(reading[1]))
    settings = {name.lower(): names[name] for name in _SETTINGS if name in names}
    return Subject(filename, device, kernel, reference, args, kwargs, **settings)


def _require_names(names: dict[str, Any]) -> None:
    lacking = [[name for name in form if name not in names] for form in (_NAMES, KERNELBENCH)]
    if all(lacking):
        nearest = min(lacking, key=len)
        raise UsageError(
            f"it defines no {' and no '.join(nearest)}. Define kernel, reference "
            "and make_inputs(), or KernelBench's Model, ModelNew and get_inputs()."
        )
