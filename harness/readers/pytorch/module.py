"""Loading a user's file, with each of their mistakes turned into one clear message."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.reachable import is_plain_tensor, leaves_of
from fusecheck.eager.user_file import UserFile, loaded, made_arguments
from fusecheck.errors import UsageError
from fusecheck.readers.pytorch.devices import OnDevice
from fusecheck.readers.pytorch.generated import as_case_file
from fusecheck.readers.pytorch.text import text_for_device
from fusecheck.readers.tracebacks import headline_of, place_of

_COMPILES = re.compile(r"\bcompile\b|\bjit\b|\baoti_(compile_and|load)_package\b")
_MAKERS = re.compile(
    r"^(def make_inputs\b|(make_inputs|CALLS) *[=:]|from .*(make_inputs|CALLS))", re.M
)
MEND_FILE = "Mend it; the file is run as a Python module"


def runnable_file(text: str, filename: str, device: str) -> UserFile:
    """The file as it is run on `device`. This runs none of it."""
    text = text_for_device(as_case_file(text), device)
    is_case = re.search(r"^(def f\(|f *[=:]|from .*\bf\b)", text, re.M) and _MAKERS.search(text)
    return UserFile(text, filename, device, bool(_COMPILES.search(text)) and not is_case)


def user_file(text: str, filename: str, device: str) -> UserFile:
    """As `runnable_file`. Raises UsageError if it is no script, and has no f that can be called."""
    file = runnable_file(text, filename, device)
    if not file.is_script:
        with contextlib.ExitStack() as stack:
            with blamed(filename, "loading the file", MEND_FILE), OnDevice(device):
                names = stack.enter_context(loaded(file, None))
            function = _function(names, filename)
            for maker in _makers(names, filename):
                _require_arguments(maker, function, file)
    return file


def given_call(function: Callable[..., Any], inputs: tuple[Any, ...]) -> UserFile:
    """A function and its arguments that come from a program, and not from a file."""

    def arguments() -> tuple[Any, ...]:
        return inputs

    file = UserFile("", "trace_case", "cpu", given={"f": function, "make_inputs": arguments})
    _require_arguments(arguments, function, file)
    return file


@contextlib.contextmanager
def blamed(filename: str, what: str, fix: str) -> Iterator[None]:
    """Turns an exception into a UsageError that names the user's line."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (Exception, SystemExit) as error:
        raise mistake(error, filename, what, fix) from None


def mistake(error: BaseException, filename: str, what: str, fix: str) -> UsageError:
    place = place_of(error, filename)
    if isinstance(error, UsageError):
        return error if str(error).startswith(filename) else UsageError(f"{place}: {error}")
    if isinstance(error, SystemExit):
        cause = "called sys.exit"
        fix = 'Remove the call, or put it under `if __name__ == "__main__":`'
    else:
        cause = f"raised {headline_of(error)}"
    if isinstance(error, ModuleNotFoundError):
        fix = "Install the module, or put its folder on PYTHONPATH"
    return UsageError(f"{place}: {what} {cause}. {fix}.")


def _function(names: dict[str, Any], filename: str) -> Callable[..., Any]:
    function: Callable[..., Any] | None = names.get("f")
    if not callable(function):
        raise UsageError(
            f"{filename} defines no function f, and hands nothing to torch.compile, "
            "thunder.jit or AOTInductor. Name the function or module to check `f`."
        )
    if inspect.isclass(function):
        raise UsageError(f"{filename}: f is a class. Rename it, and make f an instance of it.")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise UsageError(
            f"{filename}: f is async or a generator, so calling it runs nothing. "
            "Make it a plain function that returns its results."
        )
    if hasattr(function, "get_compiler_config"):
        raise UsageError(
            f"{filename}: f is already compiled. Import the eager function: fusecheck needs that, "
            "and compiles it itself."
        )
    return function


def _makers(names: dict[str, Any], filename: str) -> tuple[Callable[[], Any], ...]:
    if "CALLS" not in names:
        if not callable(names.get("make_inputs")):
            raise UsageError(
                f"{filename} defines no function make_inputs. Add one that returns f's arguments."
            )
        return (names["make_inputs"],)
    makers = names["CALLS"]
    if not isinstance(makers, list | tuple) or not makers or not all(map(callable, makers)):
        raise UsageError(
            f"{filename}: CALLS must list one or more functions, without calling them. "
            "Write CALLS = [make_inputs], or remove it."
        )
    return tuple(makers)


def _require_arguments(maker: Callable[[], Any], function: Any, file: UserFile) -> None:
    label = f"{getattr(maker, '__name__', 'an input maker')}()"
    fix = "Mend it; it takes no arguments and returns those of f"
    with blamed(file.name, label, fix), OnDevice(file.device):
        made = maker()
    if made is None:
        raise UsageError(f"{file.name}: {label} returns None. Return f's arguments.")
    if any(isinstance(x, Tensor) and not is_plain_tensor(x) for x in leaves_of(made)):
        raise UsageError(
            f"{file.name}: {label} gives a sparse, nested, quantized or meta tensor. "
            "Return ordinary ones."
        )
    args, kwargs = made_arguments(function, made)
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except ValueError:
        # Built-in functions such as torch.add declare none.
        return
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        count = len(args) + len(kwargs)
        raise UsageError(
            f"{file.name}: {label} returns {count} input{'s' * (count != 1)}, which "
            f"f{signature} cannot take: {error}. Return one for each parameter."
        ) from None
