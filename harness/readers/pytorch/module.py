"""Running a user's case file, with each of their mistakes turned into one clear message."""

import contextlib
import inspect
import itertools
import linecache
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusecheck.errors import UsageError
from fusecheck.readers.pytorch.devices import OnDevice
from fusecheck.readers.pytorch.inputs import Inputs, kept_inputs
from fusecheck.readers.pytorch.text import text_for_device
from fusecheck.readers.source_file import headline_of, place_of

# Set before the file and each maker run, so that random inputs are the same in a repro script.
SEED = 0
_UNUSUAL_TENSOR = "a sparse, nested, quantized or meta tensor"
_MEND_F = "Eager is the reference, so f must work without a compiler"
# f has run on the CPU by the time that it runs on a GPU.
_MOVE_TO_GPU = (
    "It works on the CPU. Its inputs were moved to the GPU, but global tensors, modules and "
    'tensors that helpers make were not. Put those there with device="cuda" or .cuda(), or pass '
    "--device cpu"
)
_module_numbers = itertools.count()


@dataclass(frozen=True)
class PytorchCase:
    """A case file as loaded for one device, with what each of its makers returned."""

    text: str
    filename: str
    device: str
    function: Callable[..., Any]
    makers: tuple[Callable[[], Any], ...]
    calls: tuple[Inputs, ...]

    def on(self, device: str) -> "PytorchCase":
        return self if device == self.device else run_module(self.text, self.filename, device)

    def run_eagerly(self, call: int, arguments: list[Any]) -> Any:
        what = f"f, run eagerly on {self.device} with {_label(self.makers[call])},"
        with _blamed(self.filename, what, _MEND_F if self.device == "cpu" else _MOVE_TO_GPU):
            result = self.function(*arguments)
        if not all(map(_is_plain_tensor, tensors_in(result))):
            raise UsageError(
                f"{self.filename}: f returns {_UNUSUAL_TENSOR}, which cannot be compared. "
                "Return an ordinary one, such as its .to_dense() or .dequantize()."
            )
        return result


def run_module(text: str, filename: str, device: str) -> PytorchCase:
    module = types.ModuleType(f"fusecheck_user_case_{next(_module_numbers)}")
    module.__file__ = filename
    # Dynamo and dataclasses look a function's module up by name.
    sys.modules[module.__name__] = module
    with _blamed(filename, "loading the file", "Mend it; the file is run as a Python module"):
        source = text_for_device(text, device)
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        torch.manual_seed(SEED)
        with OnDevice(device):
            exec(compile(source, filename, "exec", dont_inherit=True), vars(module))
    function = _function(module, filename)
    makers = _makers(module, filename)
    calls = tuple(_made_inputs(maker, function, filename, device) for maker in makers)
    return PytorchCase(text, filename, device, function, makers, calls)


def given_call(function: Callable[..., Any], inputs: tuple[Any, ...]) -> PytorchCase:
    """A function and its arguments that come from a program, and not from a file."""

    def arguments() -> tuple[Any, ...]:
        return inputs

    made = _made_inputs(arguments, function, "trace_case", "cpu")
    return PytorchCase("", "trace_case", "cpu", function, (arguments,), (made,))


@contextlib.contextmanager
def _blamed(filename: str, what: str, fix: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (Exception, SystemExit) as error:
        place = place_of(error, filename)
        if isinstance(error, UsageError):
            raise UsageError(f"{place}: {error}") from None
        if isinstance(error, SystemExit):
            cause = "called sys.exit"
            fix = 'Remove the call, or put it under `if __name__ == "__main__":`'
        else:
            cause = f"raised {headline_of(error)}"
        if isinstance(error, ModuleNotFoundError):
            fix = "Install the module, or put its folder on PYTHONPATH"
        raise UsageError(f"{place}: {what} {cause}. {fix}.") from None


def _label(maker: Callable[[], Any]) -> str:
    return f"{getattr(maker, '__name__', 'an input maker')}()"


def _function(module: types.ModuleType, filename: str) -> Callable[..., Any]:
    function: Callable[..., Any] | None = getattr(module, "f", None)
    if not callable(function):
        raise UsageError(f"{filename} defines no function f. Name the function to check `f`.")
    if inspect.isclass(function):
        raise UsageError(f"{filename}: f is a class. Rename it, and make f an instance of it.")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise UsageError(
            f"{filename}: f is async or a generator, so calling it runs nothing. "
            "Make it a plain function that returns its results."
        )
    if hasattr(function, "_torchdynamo_orig_callable") or hasattr(function, "_orig_mod"):
        raise UsageError(
            f"{filename}: f is already compiled. Remove torch.compile: fusecheck needs the eager "
            "function, and compiles it itself."
        )
    return function


def _makers(module: types.ModuleType, filename: str) -> tuple[Callable[[], Any], ...]:
    if not hasattr(module, "CALLS"):
        if not callable(getattr(module, "make_inputs", None)):
            raise UsageError(
                f"{filename} defines no function make_inputs. Add one that returns f's arguments."
            )
        return (module.make_inputs,)
    makers = module.CALLS
    if not isinstance(makers, list | tuple) or not makers or not all(map(callable, makers)):
        raise UsageError(
            f"{filename}: CALLS must list one or more functions, without calling them. "
            "Write CALLS = [make_inputs], or remove it."
        )
    return tuple(makers)


def _made_inputs(
    maker: Callable[[], Any], function: Callable[..., Any], filename: str, device: str
) -> Inputs:
    label = _label(maker)
    torch.manual_seed(SEED)
    fix = "Mend it; it takes no arguments and returns those of f"
    with _blamed(filename, label, fix), OnDevice(device):
        made = maker()
    given = list(made) if isinstance(made, tuple | list) else [made]
    given = [value.item() if isinstance(value, np.generic) else value for value in given]
    for position, value in enumerate(given):
        if not isinstance(value, bool | int | float | complex) and not _is_plain_tensor(value):
            what = _UNUSUAL_TENSOR if isinstance(value, Tensor) else ""
            raise UsageError(
                f"{filename}: {label} gives {what or type(value).__name__} as input {position}. "
                "Return a tuple of ordinary tensors and Python numbers."
            )
    try:
        signature_of(function).bind(*given)
    except TypeError as error:
        raise UsageError(
            f"{filename}: {label} returns {len(given)} input{'s' * (len(given) != 1)}, which "
            f"f{signature_of(function)} cannot take: {error}. Return one for each parameter."
        ) from None
    return kept_inputs(given)


def _is_plain_tensor(value: object) -> bool:
    if not isinstance(value, Tensor):
        return False
    return value.layout == torch.strided and not (
        value.is_nested or value.is_quantized or value.is_meta
    )


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(getattr(function, "forward", function))
    except ValueError:
        # Built-in functions such as torch.add declare none.
        return inspect.signature(lambda *inputs: None)


def tensors_in(result: Any) -> tuple[Tensor, ...]:
    if isinstance(result, Tensor):
        return (result,)
    if isinstance(result, dict):
        result = list(result.values())
    found: tuple[Tensor, ...] = ()
    if isinstance(result, (tuple, list)):
        for item in result:
            found = found + tensors_in(item)
    return found
