"""What fusecheck needs from a compiler."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fusecheck.backends.diagnosis import Diagnosis
from fusecheck.backends.inquiry import Inquiry
from fusecheck.backends.messages import python_error_identity
from fusecheck.backends.stores import WrongStrideStore
from fusecheck.eager.execute import run_source
from fusecheck.errors import UsageError
from fusecheck.ir.case import Case, Options
from fusecheck.ir.finding import Blame
from fusecheck.ops.source import function_source
from fusecheck.ops.vocabulary import Vocabulary

Language = Literal["pytorch", "nvfuser"]

# Among a script's imports, since `python some/repro.py` does not look in the current folder.
SEARCH_CURRENT_FOLDER = 'import sys\nsys.path.append("")  # For modules in the current folder.'


def refuse_internal(backend: object) -> None:
    """Refuse the driver named "eager", which serves only to place faults of torch.compile."""
    if isinstance(backend, str) and backend.strip().lower() == "eager":
        raise UsageError(
            "eager is what backends are compared with, and cannot be tested itself. "
            "The lightest torch.compile backend is aot_eager."
        )


@dataclass(frozen=True)
class Script:
    """The text that is run, and that a repro holds. It may use the globals torch and device."""

    imports: tuple[str, ...]
    body: str
    # For each call, an expression of `inputs` that gives the outputs.
    calls: tuple[str, ...]
    # Whether the body defines the eager function `f`.
    defines_function: bool = True
    namespace: dict[str, Any] = field(default_factory=dict)
    # Lines after which the calls compile afresh, where a backend has such. `kept` is a list.
    reset: str = ""
    # A statement that raises if the calls never reached the compiler.
    proof: str = ""
    # As `Driver.refusal`, for a repro: texts of which one is in the exception's message or class.
    refusals: tuple[str, ...] = ()
    # For a user's own function: whether the body needs it with flat inputs and outputs.
    flattens: bool = False


# Gives a case's script for a part of the backend's pipeline that is far quicker than the whole.
Shortcut = Callable[[Case], Script]


@dataclass(frozen=True)
class Preview:
    """What a compiler has decided of a case before it builds any code."""

    # Decisions that count as signal beside each op, as `Compiled.facts` do, and the finer ones.
    facts: frozenset[str] = frozenset()
    signal: frozenset[str] = frozenset()
    kernels: int = 0
    # What identifies the error, if it did not get so far.
    failure: str = ""


class Compiled:
    """A script that has been loaded. Subclasses watch what the compiler does with the calls."""

    def __init__(self, script: Script, device: str) -> None:
        self.script = script
        # This process has found the backend already, and its path would grow with every case.
        imports = (line for line in script.imports if line != SEARCH_CURRENT_FOLDER)
        text = "\n".join((*imports, script.body))
        self.namespace = run_source(text, device, script.namespace)
        self._calls = {
            call: eval(f"lambda inputs: {call}", self.namespace) for call in script.calls
        }

    def run(self, index: int, inputs: list[Any]) -> Any:
        return self._calls[self.script.calls[index]](inputs)

    def facts(self) -> Collection[str]:
        """Labels for coverage. Each counts as often as it occurs."""
        return set()

    def untested(self) -> str | None:
        """Why the calls did not exercise the compiler, if they did not."""
        return None


class Backend:
    """A compiler under test. Subclass it, override `compile`, and name it as module:attribute.

    Only `compile`, `unavailable`, `version` and the three attributes below are public. Each
    process creates one instance, and asks it `unavailable` before its first `compile`.
    """

    # Whether outputs share memory with inputs exactly where eager's do.
    promises_aliasing: bool = True
    # The names of the ops and dtypes that it has. None means all.
    ops: Collection[str] | None = None
    dtypes: Collection[str] | None = None

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Map a plain function of the inputs to its compiled form. Called once for each case."""
        raise NotImplementedError(f"{type(self).__name__} must override compile()")

    def unavailable(self, device: str) -> str | None:
        """Why it cannot run on `device` here and how to mend that, or None if it can."""
        return None

    def version(self) -> str:
        return ""


class Driver:
    """The whole of a backend as the harness uses it."""

    name: str
    promises_aliasing = True
    # Whether a custom op gets its operands in the layouts that its tag asks for.
    promises_strides = False
    # The language of the files that it can run as their users wrote them.
    language: Language = "pytorch"
    # In the order in which they are tried.
    diagnoses: tuple[Diagnosis, ...] = (WrongStrideStore(),)
    # How many programs to compile as one, where a compile's fixed cost dominates.
    batch = 1
    # Where `assert_matches_eager` runs it unless told.
    default_device = "cpu"
    # Backends that run a prefix of this one's pipeline, earliest first.
    stages: tuple[str, ...] = ()
    # The coverage labels of parts that a campaign should reach.
    parts: tuple[str, ...] = ()
    # The packages that make up a build of it.
    packages: tuple[str, ...] = ("torch",)
    # Matches the files, named as "torch/_inductor/ir.py", whose conditions guide the search.
    observed = ""
    # Whether `generating` can leave the code unbuilt.
    has_dry_run = False
    has_preview = False
    # The settings with which it draws eager's random numbers. None if it makes no such promise.
    random_settings: Mapping[str, bool] | None = None
    # Whether its code stands alone: it has no backward pass, and keeps a model's state to itself.
    exports = False

    @property
    def own_package(self) -> str:
        """The one that its engineers change."""
        return self.packages[-1]

    def unavailable(self, device: str) -> str | None:
        return None

    def require_available(self, device: str) -> None:
        if problem := self.unavailable(device):
            raise UsageError(f"the backend {self.name} cannot run on {device}: {problem}")

    def version(self) -> str:
        return ""

    def build(self) -> str:
        """The version, with the commit where that is not part of it."""
        return self.version()

    def advice(self) -> str:
        """What would let it check more on this machine, if anything."""
        return ""

    def preload(self, device: str) -> tuple[str, ...]:
        """Modules that a fork server imports once, so that a new child starts at once."""
        return ()

    def vocabulary(self) -> Vocabulary:
        return Vocabulary()

    def long_tail_parts(self) -> Collection[str]:
        """As `parts`, for those that only a campaign with the long tail should reach."""
        return ()

    def compile_script(self, options: Options) -> Script:
        """A script without calls that, given `f`, defines `compiled`."""
        raise NotImplementedError

    def compile_as_written(self, settings: Mapping[str, bool]) -> Script:
        """As `compile_script`, for a user's own `f` and `--option`s. It may call `options_for`."""
        return replace(self.compile_script(Options()), flattens=True)

    def script(self, case: Case) -> Script:
        """The text that compiles and calls a case. Raises Unsupported."""
        compiling = self.compile_script(case.options)
        autocast, strict = case.options.autocast, self.promises_strides
        body = (
            f"{function_source(case.program, autocast, checks_strides=strict)}\n\n{compiling.body}"
        )
        calls = ("compiled(*inputs)",) * len(case.calls)
        return replace(compiling, body=body, calls=calls)

    def shortcuts(self) -> tuple[Shortcut, ...]:
        """The quickest first."""
        return ()

    def script_as_written(self, case: Case, definition: str) -> Script:
        """The case's calls against a user's own text in `language`, where that is not PyTorch."""
        raise NotImplementedError

    def load(self, script: Script, device: str) -> Compiled:
        return Compiled(script, device)

    @contextlib.contextmanager
    def generating(self, dry: bool) -> Iterator[list[str]]:
        """Collects generated code, free of whatever differs between two compiles of one case."""
        yield []

    def searching(self) -> contextlib.AbstractContextManager[None]:
        """Quicker builds. Whatever fails in one is checked again as users would build it."""
        return contextlib.nullcontext()

    def signal_in(self, code: str) -> Iterable[str]:
        """What generated code shows of a compiler that has no Python to observe."""
        return ()

    def preview(self, case: Case) -> Preview:
        """If it `has_preview`. It may raise whatever a compile may."""
        raise NotImplementedError

    def refusal(self, error: BaseException) -> str | None:
        """The reason, if `error` is the compiler declining a program and not failing on it."""
        return None

    def is_misuse(self, error: BaseException) -> bool:
        """Whether `error` shows that we called the compiler wrongly."""
        return False

    def identify(self, error: BaseException) -> tuple[str, str]:
        """What identifies the error across programs, and its text without stack frames."""
        return python_error_identity(error)

    def narrow_part(self, blame: Blame) -> str:
        """The blamed part, if it is so small that its findings are likely to be of one defect."""
        return ""

    def blame(self, inquiry: Inquiry) -> tuple[Blame, str] | None:
        """Where a shrunk case's fault lies, also in words. None if it has no way to tell."""
        return None
