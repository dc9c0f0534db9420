"""Checking a user's calls as they stand, against eager's with estimated bounds."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from fusecheck.eager.observe import MOST_CALLS, Observation, Stop, observed_calls
from fusecheck.eager.user_file import Site, UserFile
from fusecheck.errors import Unsupported, UsageError
from fusecheck.ir.verdict import Compared, Failure, Kind, Verdict
from fusecheck.oracle.bounds.reference import Expected
from fusecheck.oracle.check import CallRaised
from fusecheck.oracle.elements import decided_elements, explained, wrong_elements
from fusecheck.oracle.estimate.perturbation import Perturbation, is_inexact
from fusecheck.oracle.estimate.samples import Estimate
from fusecheck.oracle.memory import poisoned_memory
from fusecheck.readers.pytorch.devices import OnDevice
from fusecheck.readers.pytorch.inputs import same_bits
from fusecheck.readers.pytorch.module import MEND_FILE, blamed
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

    def __post_init__(self) -> None:
        self.sites: list[Site] = []
        # A mode turns some modules off their fast paths, so this run only enforces the size limit.
        self._eager(functools.partial(OnDevice, self.file.device))
        self.calls, ending = self._eager()
        if not self.calls:
            raise UsageError(
                f"{self.file.name} calls nothing that it has handed to torch.compile or "
                "thunder.jit. Call the compiled function, or define f and make_inputs()."
            )
        self.missed = list(dict.fromkeys(what for call in self.calls for what in call.missed))
        self.missed += self.cut_short(ending)
        with poisoned_memory([], self.file.device):
            again, _ = self._eager()
        if not self.has_same_bits(again):
            raise self._no_single_answer(
                "keeps state outside the file or reads uninitialised memory"
            )

    def _eager(
        self, mode: Any = contextlib.nullcontext
    ) -> tuple[list[Observation], BaseException | None]:
        name, device = self.file.name, self.file.device
        fix = _MEND_F if device == "cpu" else _MOVE_TO_GPU

        def watched(site: Site) -> Callable[..., Any]:
            self.sites.append(site)

            def call(*args: Any, **kwargs: Any) -> Any:
                state = _random_state()
                what = f"{getattr(site.function, '__name__', 'f')}, run eagerly on {device},"
                with blamed(name, what, fix), mode():
                    result = site.function(*args, **kwargs)
                if not torch.equal(state, _random_state()[: len(state)]):
                    raise self._no_single_answer("draws random numbers, as dropout does")
                return result

            return call

        with blamed(name, "running the file", MEND_FILE):
            return self.observed(watched, None)

    def observed(
        self, compiler: Callable[[Site], Any], like: list[Observation] | None, **how: Any
    ) -> tuple[list[Observation], BaseException | None]:
        setting = functools.partial(OnDevice, self.file.device)
        return observed_calls(self.file, compiler, like, setting=setting, **how)

    def _no_single_answer(self, cause: str) -> UsageError:
        return UsageError(
            f"{self.file.name}: the function {cause}, so eager gives no single right answer. "
            "Make such values beforehand and pass them in, or call .eval() on a module."
        )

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
        return Estimate(self._sample, self.results)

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
        with blamed(self.file.name, "a perturbed run", ""), perturbation:
            calls, _ = self.observed(lambda s: s.function, self.calls, read=read, around=around)
        return {
            (i, *key): value for i, call in enumerate(calls) for key, value in call.seen.items()
        }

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
                    yield explained(failure, got, expected, wrong)

    def compared(self) -> Iterator[Compared]:
        for (index, kind, label), eager in self.results.items():
            decided = decided_elements(self._expected((index, kind, label), eager))
            yield Compared(
                index, cast(Kind, kind), label, eager.numel(), decided, is_inexact(eager)
            )


def _random_state() -> Tensor:
    on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return torch.cat([torch.get_rng_state(), *on_gpu])


def check_as_written(
    file: UserFile,
    compiler: Callable[[Site], Any],
    aliasing: bool,
    entering: Callable[[int], None] = lambda call: None,
    leaving: Callable[[int], None] = lambda call: None,
) -> Verdict:
    """The verdict on the file's calls. Raises CallRaised if the compiler does."""
    eager = EagerRun(file)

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

    calls, ending = eager.observed(compiler, eager.calls, around=around)
    failures = eager.failures(calls, aliasing)
    # Only now, since such a function can still make a compiler raise or crash.
    if not (failures or eager.results):
        raise Unsupported(_NOTHING_TO_COMPARE)
    missed = eager.missed
    if len(calls) < len(eager.calls):
        missed = eager.cut_short(ending) or ["the calls that the script makes only in eager"]
    compared = tuple(each for each in eager.compared() if each.call < len(calls))
    return Verdict(
        "failed" if failures else "passed",
        tuple(failures),
        calls=failures[0].call + 1 if failures else len(calls),
        float_elements=sum(each.elements for each in compared if each.is_float),
        decided_elements=sum(each.decided for each in compared if each.is_float),
        compared=compared,
        missed=tuple(missed),
    )
