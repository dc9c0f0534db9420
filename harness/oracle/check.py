"""Making a case's calls against compiled code, and judging each."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import (
    arguments_over,
    carried_inputs,
    cpu_storages,
    make_storages,
    tracking_gradients,
)
from fusecheck.eager.backward import input_gradients
from fusecheck.eager.execute import eager_function, seeded
from fusecheck.eager.trace import has_constructs, is_small, trace
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import FALLBACK_RANDOM, Case, View
from fusecheck.ir.verdict import Failure, Status, Verdict
from fusecheck.oracle import compare
from fusecheck.oracle.autocast import autocast_reference
from fusecheck.oracle.bounds.reference import run_reference
from fusecheck.oracle.draws import Draws, has_draws
from fusecheck.oracle.elements import decided_elements, wrong_elements
from fusecheck.oracle.gradients import GradientReference
from fusecheck.oracle.memory import GuardedStorage, poisoned_memory

# Takes the call's position in the case and its arguments.
RunCall = Callable[[int, list[Any]], Any]
# Told when no call is under way any more, on the device either.
Idle = Callable[[], None]

# Identical calls made after a mismatch, to tell a race from a steady fault.
RACE_TRIES = 10


class CallRaised(Exception):
    """The compiled code raised its __cause__ during this call."""

    def __init__(self, call: int) -> None:
        self.call = call


class EagerOutOfBounds(Exception):
    """The bounds or eager are wrong, so the backend cannot be judged."""


class Trial:
    """One call's inputs and expected results. It can be run any number of times.

    `earlier` is the trial of the call before, which has run. What persists starts as that left it.
    """

    def __init__(
        self, case: Case, index: int, device: str, aliasing: bool, earlier: "Trial | None" = None
    ) -> None:
        self._case, self._program = case, case.program
        self._call, self._index = case.calls[index], index
        self._device, self._aliasing, self._options = device, aliasing, case.options
        self._is_final = device == "cpu"
        if has_constructs(self._program):
            # The bounds follow a region's course, and do not ask whether it is valid.
            trace(self._program, self._call)
        # Of the latest run: each input, and the storage of each that is a tensor.
        self._given: list[tuple[Any, GuardedStorage | None]] = []
        carried = carried_inputs(case, index) if earlier else []
        self._carried = {i: earlier._given[i] for i in carried if earlier}
        self._state = {
            view.storage: (storage, storage.flat.clone())
            for i, (_, storage) in self._carried.items()
            if storage and isinstance(view := self._call.args[i], View)
        }
        self._draws = Draws(self._program, self._call) if has_draws(self._program) else None
        self._shows_draws = self._draws and FALLBACK_RANDOM not in self._options.switches
        if self._draws and self._options.threads > 1:
            raise InvalidCase("threads share one random stream")
        # Workers take turns on a GPU, so small references are far quicker on the CPU.
        # But each device has autocast rules of its own.
        home = "cpu" if is_small(self._call) and not case.options.autocast else device
        try:
            self._refer(home)
        except EagerOutOfBounds:
            if home == device:
                raise
            self._refer(device)
        if self._draws and self._shows_draws:
            self._draws.require_visible(self._initial)

    def _refer(self, home: str, drawn: list[Tensor] | None = None) -> None:
        """Run the reference on that device, for eager's random numbers or else those `drawn`."""
        case, index, call, self._home = self._case, self._index, self._call, home
        self._initial = storages = make_storages(self._program, call, home)
        for number, (_, contents) in self._state.items():
            storages[number] = contents.to(home)
        if self._draws:
            drawn = drawn or self._draws.of_eager(storages, index, self._device)
            call, storages = self._draws.given(drawn, storages, home)
            case = replace(case, program=self._draws.replayed)
        reference = autocast_reference if self._options.autocast else run_reference
        self.reference = reference(case.program, call, storages, home)
        for expected in (*self.reference.outputs, *self.reference.storages):
            if expected.bounds is not None and wrong_elements(expected.eager, expected).any():
                raise EagerOutOfBounds(f"eager on {home} is outside the bounds in call {index}")
        results, self._gradients = list(self.reference.outputs), None
        if self._program.has_gradients:
            self._gradients = GradientReference(case, call, storages, home)
            results += self._gradients.expected().values()
        floats = [x for x in results if x.eager.is_floating_point() or x.eager.is_complex()]
        self.float_elements = sum(output.eager.numel() for output in floats)
        self.decided_elements = sum(map(decided_elements, floats))

    def _inputs(self) -> tuple[list[GuardedStorage], list[Any]]:
        on_cpu = cpu_storages(self._program, self._call)
        storages = [
            GuardedStorage(contents, "cpu" if index in on_cpu else self._device)
            for index, contents in enumerate(self._initial)
        ]
        for index, (storage, contents) in self._state.items():
            storages[index] = storage
            storage.flat.data.copy_(contents)
        arguments = arguments_over(self._call, [storage.flat for storage in storages])
        arguments = tracking_gradients(self._program, arguments)
        for position, (x, _) in self._carried.items():
            arguments[position] = x
        homes = (storages[a.storage] if isinstance(a, View) else None for a in self._call.args)
        self._given = list(zip(arguments, homes, strict=True))
        return storages, arguments

    def run(self, run_call: RunCall) -> compare.Outcome:
        storages, arguments = self._inputs()
        before = compare.geometries(arguments)
        stream = seeded(self._index, self._device) if self._draws else contextlib.nullcontext()
        with stream, poisoned_memory([x.eager for x in self.reference.outputs], self._device):
            try:
                outputs = run_call(self._index, list(arguments))
                gradients = input_gradients(self._program, arguments, outputs, self._options)
                if self._device != "cpu":
                    torch.cuda.synchronize()
            except Exception as error:
                raise CallRaised(self._index) from error
        return compare.Outcome(outputs, storages, before, compare.geometries(arguments), gradients)

    def failures(self, outcome: compare.Outcome) -> list[Failure]:
        drawn = None
        if self._draws and self._shows_draws and (drawn := self._draws.shown_in(outcome.outputs)):
            if unsound := self._draws.failures(drawn):
                return [replace(failure, call=self._index) for failure in unsound]
            self._refer(self._home, drawn)
        if (found := self._mismatches(outcome)) and not self._is_final:
            # Eager on a GPU may differ from the CPU's, as in the signs of singular vectors. And
            # a stray store may have reached a reference that was on the GPU already.
            self._is_final = True
            self._refer(self._device, drawn)
            return self._mismatches(outcome)
        return found

    def _mismatches(self, outcome: compare.Outcome) -> list[Failure]:
        found = compare.call_failures(
            outcome,
            self.reference,
            self._initial,
            dict(zip(self._program.input_names, self._call.args, strict=True)),
            self._program.outputs,
            aliasing=self._aliasing,
            device=self._device,
        )
        if self._gradients and not found:
            found = self._gradients.failures(outcome.outputs, outcome.gradients)
            # The reference's outputs may have other names.
            names = self._program.outputs
            found = [f if f.output is None else replace(f, value=names[f.output]) for f in found]
        return [replace(failure, call=self._index) for failure in found]

    def require_eager_to_pass(self) -> None:
        function = eager_function(self._program, self._device, self._options.autocast)
        try:
            failures = self.failures(self.run(lambda _, arguments: function(*arguments)))
        except CallRaised as raised:
            raise raised.__cause__ or raised from None
        if failures:
            raise EagerOutOfBounds(f"eager on {self._device} fails too: {failures[0].message}")


def check_calls(
    case: Case,
    run_call: RunCall,
    device: str,
    *,
    aliasing: bool,
    repeats: int = 1,
    idle: Idle = lambda: None,
) -> Verdict:
    """The verdict up to the first call that goes wrong. Raises CallRaised if the code raises."""
    threads = case.options.threads
    calls = floats = decided = 0
    trials: list[Trial] = []
    for first in range(0, len(case.calls), threads):
        indices = range(first, min(first + threads, len(case.calls)))
        trials = [Trial(case, index, device, aliasing, *trials[:1]) for index in indices]
        floats += sum(trial.float_elements for trial in trials)
        decided += sum(trial.decided_elements for trial in trials)
        for passes in range(repeats):
            calls += len(trials)
            for trial, failures in zip(trials, _run_together(trials, run_call, idle), strict=True):
                if failures:
                    trial.require_eager_to_pass()
                    failures[0] = _with_race(failures[0], passes, trial, trials, run_call, idle)
                    return Verdict("failed", tuple(failures), "", calls, floats, decided)
    return Verdict("passed", (), "", calls, floats, decided)


def failing_values(
    case: Case, run_call: RunCall, device: str, *, aliasing: bool, idle: Idle = lambda: None
) -> Verdict:
    """Every failure of every call, unexamined. It tells which programs of a batch to look at."""
    failures: list[Failure] = []
    floats = decided = 0
    trial = None
    for index in range(len(case.calls)):
        trial = Trial(case, index, device, aliasing, trial)
        floats, decided = floats + trial.float_elements, decided + trial.decided_elements
        failures += _run_together([trial], run_call, idle)[0]
    status: Status = "failed" if failures else "passed"
    return Verdict(status, tuple(failures), "", len(case.calls), floats, decided)


def _run_together(trials: list[Trial], run_call: RunCall, idle: Idle) -> list[list[Failure]]:
    if len(trials) == 1:
        outcomes = [trials[0].run(run_call)]
    else:
        with ThreadPoolExecutor(len(trials)) as pool:
            outcomes = list(pool.map(lambda trial: trial.run(run_call), trials))
    idle()
    return [trial.failures(outcome) for trial, outcome in zip(trials, outcomes, strict=True)]


def _with_race(
    failure: Failure, passes: int, trial: Trial, trials: list[Trial], run_call: RunCall, idle: Idle
) -> Failure:
    if failure.kind not in ("value", "mutation"):
        return failure
    answers = [failure]
    for _ in range(RACE_TRIES - 1):
        answers += _run_together(trials, run_call, idle)[trials.index(trial)][:1]
    tries = RACE_TRIES + passes
    if len(answers) == tries and len({(a.wrong, a.positions) for a in answers}) == 1:
        return failure
    note = f"; a race: identical calls differ, and {len(answers)} of {tries} were wrong"
    return replace(failure, race=(len(answers), tries), message=failure.message + note)
