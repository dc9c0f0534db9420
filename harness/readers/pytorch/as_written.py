"""Checking a user's calls as they stand, against eager's with estimated bounds."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from fusecheck.eager.observe import MOST_CALLS, OUTCOME, Observation, Stop, observed_calls
from fusecheck.eager.user_file import Site, UserFile
from fusecheck.errors import Unsupported, UsageError
from fusecheck.ir.verdict import Compared, Failure, Kind, Verdict
from fusecheck.oracle.bounds.interval import point
from fusecheck.oracle.bounds.reference import Expected
from fusecheck.oracle.check import CallRaised
from fusecheck.oracle.elements import decided_elements, explained, wrong_elements
from fusecheck.oracle.estimate.perturbation import Perturbation, is_inexact
from fusecheck.oracle.estimate.samples import Estimate
from fusecheck.oracle.memory import poisoned_memory
from fusecheck.readers.pytorch.census import Census
from fusecheck.readers.pytorch.devices import OnDevice
from fusecheck.readers.pytorch.inputs import same_bits
from fusecheck.readers.pytorch.module import MEND_FILE, blamed, mistake
from fusecheck.readers.pytorch.packages import departure
from fusecheck.readers.tracebacks import headline_of, place_of

# A call's number, a kind of finding and a label.
Key = tuple[int, str, str]

_TELLING_FIRST = ("shape", "dtype", "mutation", "value", "gradient", "aliasing")
_MEND_F = "Eager is the reference, so it must work without a compiler"
# It has run on the CPU by the time that it runs on a GPU.
_MOVE_TO_GPU = (
    "It works on the CPU. Its inputs and modules were moved to the GPU, but tensors that helpers "
    'make were not. Put those there with device="cuda" or .cuda(), or pass --device cpu'
)
_NOTHING_TO_COMPARE = (
    "f returns no tensor or number and changes no input, so there is nothing to compare. "
    "Return its results, alone or in a tuple, list or dict."
)


@dataclass
class EagerRun:
    """What each of a file's calls does in eager. Creating one runs them. Raises UsageError."""

    file: UserFile
    # Whether to keep only what an exported graph shows: no gradients, and none of a model's state.
    exported: bool = False
    # Whether an exception that a call lets out is kept as `mistake`, for a compiler to match.
    may_raise: bool = False
    # Whether a function that draws is to take the branches that it takes under torch.compile.
    follows_dynamo: bool = False

    def __post_init__(self) -> None:
        self.sites: list[Site] = []
        self.census, self.draws = Census(), False
        # By call, how its inputs break a package's contract.
        self.departures: dict[int, str] = {}
        self.mistake: UsageError | None = None
        # How many perturbed runs have ended, and what the others raised.
        self._samples, self._obstacles = 0, list[str]()
        # A mode turns some modules off their fast paths, so this run gives no results.
        self._eager(self._surveyed)
        self.calls, self.missed = self._eager()
        if self.mistake and not self.may_raise:
            raise self.mistake
        if not self.calls:
            raise UsageError(
                f"{self.file.name} calls nothing that it has handed to torch.compile, thunder.jit "
                "or AOTInductor. Call the compiled function, or define f and make_inputs()."
            )
        with poisoned_memory([], self.file.device):
            again, _ = self._eager()
        if not self.has_same_bits(again):
            raise UsageError(
                f"{self.file.name}: the function keeps state outside the file or reads "
                "uninitialised memory, so eager gives no single right answer. Make such values "
                "beforehand and pass them in."
            )

    @contextlib.contextmanager
    def _surveyed(self) -> Iterator[None]:
        with OnDevice(self.file.device), self.census.taken():
            yield

    def _eager(self, mode: Any = contextlib.nullcontext) -> tuple[list[Observation], list[str]]:
        """The calls that can be compared, and what cannot."""
        name, device, called = self.file.name, self.file.device, list[Site]()

        def call(site: Site, /, *args: Any, **kwargs: Any) -> Any:
            if program := site.options.get("program"):
                self.departures[len(called)] = departure(program, args, kwargs)
            called.append(site)
            state = _random_state()
            try:
                with mode():
                    return site.function(*args, **kwargs)
            except (UsageError, torch.OutOfMemoryError, SystemExit) as error:
                raise Stop(error) from None
            finally:
                self.draws |= not torch.equal(state, _random_state()[: len(state)])

        with blamed(name, "running the file", MEND_FILE):
            calls, ending = self.observed(lambda site: functools.partial(call, site), None)
        self.sites, self.mistake = list({id(site): site for site in called}.values()), None
        if calls and (raised := calls[-1].raised) and ending is raised:
            what = f"{getattr(called[-1].function, '__name__', 'f')}, run eagerly on {device},"
            self.mistake = mistake(raised, name, what, _MEND_F if device == "cpu" else _MOVE_TO_GPU)
        calls, missed = self._comparable(calls)
        return calls, list(dict.fromkeys(missed + self.cut_short(ending)))

    def _comparable(self, calls: list[Observation]) -> tuple[list[Observation], list[str]]:
        """Up to the call after which eager's state and a compiled function's may rightly differ."""
        kept, missed = [], []
        for call in calls:
            hidden = call.written - call.passed if self.exported else set()
            kept.append(_as_exported(call, hidden) if self.exported else call)
            missed += kept[-1].missed
            if hidden:
                missed.append(f"state that an exported graph keeps to itself, as {min(hidden)}")
            if (hidden or (call.raised and call.written)) and len(kept) < len(calls):
                why = "changes that state" if hidden else "writes an input and then raises"
                return kept, [*missed, f"the calls after call {len(kept)}, which {why}"]
        return kept, missed

    def observed(
        self, compiler: Callable[[Site], Any], like: list[Observation] | None, **how: Any
    ) -> tuple[list[Observation], BaseException | None]:
        setting = functools.partial(OnDevice, self.file.device)
        how.setdefault("as_compiled", self.follows_dynamo and self.draws)
        return observed_calls(self.file, compiler, like, setting=setting, **how)

    def cut_short(self, ending: BaseException | None) -> list[str]:
        """What a script left undone, if `ending` stopped it."""
        if ending is None or isinstance(ending, SystemExit):
            return []
        if isinstance(ending, Stop):
            return [f"the calls after the first {MOST_CALLS}"]
        place = place_of(ending, self.file.name)
        return [f"any calls after {place}, which raised {headline_of(ending)}"]

    def has_same_bits(self, calls: list[Observation]) -> bool:
        def same(one: Any, other: Any) -> bool:
            tensors = isinstance(one, Tensor), isinstance(other, Tensor)
            return same_bits(one, other) if all(tensors) else not any(tensors) and one == other

        return len(calls) == len(self.calls) and all(
            same(value, got.seen.get(key))
            for got, eager in zip(calls, self.calls, strict=True)
            for key, value in eager.seen.items()
        )

    @functools.cached_property
    def results(self) -> dict[Key, Tensor]:
        """The tensors that the calls compute. Every other must stay exactly as it was."""
        return {
            (index, kind, label): value
            for index, call in enumerate(self.calls)
            for (kind, label), value in call.seen.items()
            if isinstance(value, Tensor) and (kind != "mutation" or label in call.written)
        }

    @property
    def has_gradients(self) -> bool:
        return any(kind == "gradient" for _, kind, _ in self.results)

    @functools.cached_property
    def _estimate(self) -> Estimate[Key]:
        return Estimate(self._sample, self.results, of_gradients=self.has_gradients)

    def _sample(self, perturbation: Perturbation) -> dict[Key, Tensor]:
        @contextlib.contextmanager
        def around(index: int) -> Iterator[None]:
            perturbation.active = True
            yield
            perturbation.active = False

        def read(tensor: Tensor) -> Tensor:
            with _disable_current_modes():
                return perturbation.result(tensor)

        perturbation.active = False
        try:
            with perturbation:
                calls, _ = self.observed(lambda s: s.function, self.calls, read=read, around=around)
        except torch.OutOfMemoryError:
            raise
        except (Exception, SystemExit) as error:
            self._obstacles.append(headline_of(error))
            return {}
        self._samples += 1
        return {
            (i, *key): value for i, call in enumerate(calls) for key, value in call.seen.items()
        }

    def unbounded(self) -> list[str]:
        """Why nothing is decided, if that is no matter of rounding."""
        why = "values, since the runs from which fusecheck estimates bounds raise"
        return [f"{why} {each}" for each in self._obstacles[:1] if self._samples < 2]

    def _expected(self, key: Key, eager: Tensor) -> Expected:
        return Expected(eager, self._estimate.bounds(key) if key in self.results else None)

    def failures(self, calls: list[Observation], aliasing: bool) -> list[Failure]:
        """What is wrong in the first call that has gone wrong, the most telling first."""
        for index, got in enumerate(calls):
            found = [f for f in self._wrong(index, got) if aliasing or f.kind != "aliasing"]
            if found and all(failure.wrong for failure in found):
                again = functools.partial(self._wrong, index, got)
                found = self._estimate.confirmed(lambda: [f for f in again() if f.wrong])  # noqa: B023
            if found:
                found.sort(key=lambda failure: _TELLING_FIRST.index(failure.kind))
                return [replace(failure, call=index) for failure in found]
        return []

    def lost_errors(self, calls: list[Observation]) -> list[Failure]:
        """The call that returns where eager's raises, if there is one. No other follows it."""
        if not (calls and (raised := self.calls[len(calls) - 1].raised)) or calls[-1].raised:
            return []
        message = f"the compiled function returns, where eager raises {headline_of(raised)}"
        return [Failure("value", message, len(calls) - 1, value=OUTCOME)]

    def _wrong(self, index: int, call: Observation) -> Iterator[Failure]:
        for (kind, label), eager in self.calls[index].seen.items():
            got = call.seen.get((kind, label))
            failure = Failure(cast(Kind, kind), label, value=label)
            if not isinstance(eager, Tensor):
                is_part = isinstance(got, set) and got <= eager
                if isinstance(got, Tensor) or not (is_part or got == eager):
                    yield replace(failure, message=f"{label} is {got!r}, and in eager {eager!r}")
            elif not isinstance(got, Tensor):
                yield replace(failure, message=f"{label} is missing")
            elif (got.shape, got.dtype) != (eager.shape, eager.dtype):
                ours, theirs = (f"{x.dtype} of shape {list(x.shape)}" for x in (got, eager))
                if kind == "value":
                    failure = replace(
                        failure, kind="dtype" if got.shape == eager.shape else "shape"
                    )
                yield replace(failure, message=f"{label} is {ours}, where eager gives {theirs}")
            elif not same_bits(got := got.to(eager.device), eager):
                expected = self._expected((index, kind, label), eager)
                if (wrong := wrong_elements(got, expected)).any():
                    failure = explained(failure, got, expected, wrong)
                    yield replace(failure, message=failure.message + _extent(got, eager, wrong))

    def compared(self) -> Iterator[Compared]:
        for (index, kind, label), eager in self.results.items():
            decided = decided_elements(self._expected((index, kind, label), eager))
            yield Compared(
                index, cast(Kind, kind), label, eager.numel(), decided, is_inexact(eager)
            )


def _as_exported(call: Observation, hidden: set[str]) -> Observation:
    seen = {
        (kind, label): value
        for (kind, label), value in call.seen.items()
        if kind != "gradient" and label.removeprefix("the layout of ") not in hidden
    }
    missed = [what for what in call.missed if not what.startswith("gradients")]
    return call._replace(seen=seen, missed=missed)


def _extent(got: Tensor, eager: Tensor, wrong: Tensor) -> str:
    """How wrong, beside the size of the right values."""
    got, eager = point(got).lo, point(eager).lo
    if not is_inexact(eager):
        got, eager = got.double(), eager.double()
    error, size = (got - eager)[wrong].abs().max(), eager.abs().nan_to_num(0, 0).max()
    return f", by up to {error:.3g} where eager's reach {size:.3g}" if error.isfinite() else ""


def _random_state() -> Tensor:
    on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return torch.cat([torch.get_rng_state(), *on_gpu])


def check_as_written(
    eager: EagerRun,
    compiler: Callable[[Site], Any],
    aliasing: bool,
    entering: Callable[[int], None] = lambda call: None,
    leaving: Callable[[int], None] = lambda call: None,
    compares: bool = True,
) -> Verdict:
    """The verdict on the file's calls. Raises CallRaised if the compiler does.

    Unless it `compares`, each need only return or raise as in eager.
    """
    file = eager.file

    @contextlib.contextmanager
    def around(index: int) -> Iterator[None]:
        results = [x for (call, *_), x in eager.results.items() if call == index]
        entering(index)
        try:
            with poisoned_memory(results, file.device):
                yield
                if file.device != "cpu":
                    torch.cuda.synchronize()
        except Exception as error:
            raise CallRaised(index) from error
        leaving(index)

    calls, ending = eager.observed(compiler, eager.calls, around=around, as_compiled=False)
    failures = eager.lost_errors(calls) or (eager.failures(calls, aliasing) if compares else [])
    if eager.mistake and not failures:
        raise eager.mistake
    # Only now, since such a function can still make a compiler raise or crash.
    always_raises = all(call.raised for call in eager.calls)
    if not (failures or eager.results or always_raises):
        raise Unsupported(_NOTHING_TO_COMPARE)
    missed = eager.missed + ["any result, as each call raises, in eager too"] * always_raises
    if len(calls) < len(eager.calls):
        missed = eager.cut_short(ending) or ["the calls that the script makes only in eager"]
    compared = tuple(c for c in (eager.compared() if compares else ()) if c.call < len(calls))
    return Verdict(
        "failed" if failures else "passed",
        tuple(failures),
        calls=failures[0].call + 1 if failures else len(calls),
        float_elements=sum(each.elements for each in compared if each.is_float),
        decided_elements=sum(each.decided for each in compared if each.is_float),
        compared=compared,
        missed=(*missed, *eager.unbounded()),
    )
