"""Running a kernel on one input, and judging all that it did."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fusecheck.check.kernel.bounds import GRADIENT, Expectation, as_invalid, differ
from fusecheck.check.kernel.calls import FILLS, Call, run_kernel
from fusecheck.check.kernel.inputs import Inputs
from fusecheck.check.kernel.modes import Watched
from fusecheck.check.kernel.subject import Subject
from fusecheck.check.kernel.survey import MOST_ON_CPU, require_precondition
from fusecheck.check.kernel.trial import Outcome, Plan, Trial
from fusecheck.check.kernel.values import NON_FINITE, WITH_TIES
from fusecheck.check.kernel.watchdog import hanging_after
from fusecheck.eager.observe import overruns
from fusecheck.eager.reachable import is_plain_tensor
from fusecheck.errors import InvalidCase
from fusecheck.execution import child
from fusecheck.ir import damage
from fusecheck.ir.verdict import Failure, Kind
from fusecheck.oracle.elements import decided_elements
from fusecheck.readers.tracebacks import headline_of

_RACE_CALLS = 4
# Bounds as wide as this share of a result still show a wrong one. bfloat16 gets no narrower.
_DECIDED_WIDTH = 1 / 2
_LEAST_DECIDED = 1 / 4


class Judge:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.inputs = subject, Inputs(subject)
        self._kernel = Watched(subject.kernel, subject.reference)
        self._scales: dict[str, float] | None = None
        self._is_finite, self._limit = True, 0.0

    def reference_device(self, plan: Plan, trial: Trial) -> str:
        is_small = plan.elements(trial) <= MOST_ON_CPU
        return plan.reference_device if is_small else self.subject.device

    def outcome(self, plan: Plan, trial: Trial, limit: float) -> Outcome:
        """A call that takes `limit` seconds ends the process. 0 sets no limit."""
        self._limit = limit
        kinds = trial.of("values").values()
        try:
            with as_invalid():
                call = self.inputs.call(plan, trial)
                require_precondition(self.subject, call)
                expectation = self._expectation(plan, trial, call)
        except InvalidCase as problem:
            return Outcome("invalid", reason=str(problem), is_fatal=self._is_device_lost())
        outcome = self._judged(call, expectation, has_ties=any(k in WITH_TIES for k in kinds))
        if outcome.status == "right" and trial == Trial():
            return _with_counts(outcome, expectation)
        if outcome.status == "right" and expectation.is_undecided:
            return Outcome("invalid", reason="rounding allows any result")
        is_unasked = NON_FINITE in kinds and not self.subject.non_finite
        if is_unasked and outcome.failure and outcome.failure.wrong:
            return Outcome("differs")
        return outcome

    def _expectation(self, plan: Plan, trial: Trial, call: Call) -> Expectation:
        if self._scales is None:
            device = self.reference_device(plan, Trial())
            usual = Expectation(self.subject, self.inputs.call(plan, Trial()), device)
            self._scales = {label: usual.scale(label) for label in usual.computed}
            self._is_finite = all(usual.is_finite(label).all() for label in usual.computed)
        found = Expectation(self.subject, call, self.reference_device(plan, trial), self._scales)
        found.frees_nan = NON_FINITE not in trial.of("values").values()
        may_be_anything = not (found.frees_nan and self._is_finite)
        if not (may_be_anything or all(found.is_finite(label).all() for label in found.computed)):
            raise ValueError("the reference's results are not finite")
        return found

    def _judged(self, call: Call, expectation: Expectation, has_ties: bool) -> Outcome:
        results: dict[str, Any] = {}
        for number in range(len(FILLS)):
            before = results
            try:
                results, damaged = self._run(call, number)
            except (Exception, SystemExit) as error:
                return self._raised(error, number)
            failures = self._failures(results, damaged, expectation, before, has_ties)
            if failure := next(failures, None):
                return Outcome(
                    "wrong", self._with_race(replace(failure, call=number), call, results)
                )
        return Outcome("fell back" if self._kernel.fell_back else "right")

    def _run(self, call: Call, number: int) -> tuple[dict[str, Any], list[str]]:
        child.entering(number)
        try:
            with hanging_after(self._limit) if self._limit else contextlib.nullcontext():
                return run_kernel(self._kernel, call, number)
        finally:
            child.entering(child.NOT_IN_COMPILER)

    def _is_device_lost(self) -> bool:
        try:
            torch.zeros(1, device=self.subject.device).item()
        except RuntimeError:
            return True
        return False

    def _raised(self, error: BaseException, number: int) -> Outcome:
        if not self._is_device_lost():
            return Outcome("refused", reason=headline_of(error))
        failure = Failure("crash", headline_of(error), number, "CUDA error")
        return Outcome("wrong", failure, is_fatal=True)

    def _failures(
        self,
        results: dict[str, Any],
        damaged: list[str],
        expectation: Expectation,
        known_right: dict[str, Any],
        has_ties: bool,
    ) -> Iterator[Failure]:
        for what in damaged:
            yield Failure("mutation", what, pattern=damage.OUTSIDE_STORAGE)
        expected = expectation.results
        ours, theirs = _outputs(results), _outputs(expected)
        # `x.add_(y)` returns x, and a kernel need not.
        is_in_place = _are_inputs(ours, results) and _are_inputs(theirs, expected)
        if ours.keys() != theirs.keys() and ((ours and theirs) or not is_in_place):
            gives, wanted = (", ".join(each) or "no output" for each in (ours, theirs))
            yield Failure("shape", f"it gives {gives}, where the reference gives {wanted}")
        # A wrong input or output explains a wrong gradient.
        for label in sorted(
            expected.keys() & results.keys(), key=lambda n: (n.startswith(GRADIENT), n)
        ):
            got, want = results[label], expected[label]
            kind: Kind = "mutation" if label.startswith("input") else "value"
            kind = "gradient" if label.startswith(GRADIENT) else kind
            like = Failure(kind, label, value=label)
            if label.removeprefix("input ") in self.subject.scratch:
                continue
            if mismatch := self._mismatch(like, got, want):
                yield mismatch
            elif kind == "gradient" and has_ties:
                continue
            elif label not in known_right or differ(got, known_right[label]):
                if kind == "mutation" and label not in expectation.computed:
                    like = replace(like, pattern=damage.READ_ONLY_CHANGED)
                if failure := expectation.failure(like, got):
                    yield failure

    def _mismatch(self, like: Failure, got: Any, want: Tensor) -> Failure | None:
        def failure(kind: Kind, ours: object, theirs: object) -> Failure:
            return replace(
                like, kind=kind, message=f"{like.value} {ours}, and the reference's {theirs}"
            )

        if not isinstance(got, Tensor):
            return failure("shape", f"is a {type(got).__name__}", "a tensor")
        if not is_plain_tensor(got):
            return failure("shape", "is sparse, nested, quantized or meta", "is an ordinary tensor")
        if got.shape != want.shape:
            return failure("shape", f"has shape {list(got.shape)}", list(want.shape))
        if got.dtype != want.dtype:
            return failure("dtype", f"has {got.dtype}", want.dtype)
        if want.requires_grad and not got.requires_grad:
            return failure("gradient", "has no backward pass", "has one")
        if overruns(got):
            return failure("shape", "reaches beyond its storage", "does not")
        return None

    def _with_race(self, failure: Failure, call: Call, first: dict[str, Any]) -> Failure:
        if not failure.wrong:
            return failure
        try:
            again = [self._run(call, failure.call)[0][failure.value] for _ in range(_RACE_CALLS)]
        except Exception:
            return failure
        index = failure.elements[0].index
        if any(differ(x[index], first[failure.value][index]) for x in again):
            return replace(failure, message=f"{failure.message}, and not alike in each call")
        return failure


def _outputs(results: dict[str, Any]) -> dict[str, Any]:
    return {label: x for label, x in results.items() if label.startswith("output")}


def _are_inputs(outputs: dict[str, Any], results: dict[str, Any]) -> bool:
    inputs = {id(x) for label, x in results.items() if label.startswith("input")}
    return all(id(x) in inputs for x in outputs.values())


def _with_counts(outcome: Outcome, expectation: Expectation) -> Outcome:
    counts = {}
    for label, x in expectation.computed.items():
        counts[label] = x.numel(), decided_elements(expectation.expected(label), _DECIDED_WIDTH)
    vague = [
        label for label, (total, decided) in counts.items() if decided < _LEAST_DECIDED * total
    ]
    elements, decided = map(sum, zip(*counts.values(), strict=True))
    return replace(outcome, elements=elements, decided=decided, vague=", ".join(vague))
