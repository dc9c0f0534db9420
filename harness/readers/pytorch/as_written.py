"""Checking a user's function as it stands, with no program to carry error bounds through."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import view_of
from fusecheck.errors import Unsupported, UsageError
from fusecheck.ir.case import View
from fusecheck.ir.verdict import Verdict
from fusecheck.oracle import compare
from fusecheck.oracle.bounds.reference import Expected, Reference
from fusecheck.oracle.check import CallRaised
from fusecheck.oracle.elements import decided_elements
from fusecheck.oracle.estimate import estimated_bounds
from fusecheck.oracle.memory import GuardedStorage, as_bytes, poisoned_memory
from fusecheck.readers.pytorch.case import flat_function, input_names
from fusecheck.readers.pytorch.inputs import Inputs, same_bits
from fusecheck.readers.pytorch.module import PytorchCase, tensors_in

Function = Callable[..., Any]

# Ordinary functions decide nearly every element, and a causal mask can leave half undecided.
_LOW_SHARE = 0.9
_NOTHING_TO_COMPARE = (
    "f returns no tensor and changes no input, so there is nothing to compare. "
    "Return its tensors, alone or in a tuple, list or dict."
)


def check_as_written(
    user: PytorchCase, compile_function: Callable[[Function], Function], device: str, aliasing: bool
) -> Verdict:
    """The verdict on the calls up to the first wrong one. Raises CallRaised if the compiler does.

    The reason of a pass is a note for the user, if the bounds were too wide to tell much.
    """
    user = user.on(device)
    compiled = None
    floats = decided = 0
    has_effect = False
    shares: list[tuple[float, str]] = []
    for call, inputs in enumerate(user.calls):
        initial = inputs.copied(device)
        reference, wanted, wrote = _reference(user, call, initial)
        has_effect = has_effect or wrote or bool(reference.outputs)
        for output in reference.outputs:
            if output.eager.is_floating_point() or output.eager.is_complex():
                floats += output.eager.numel()
                decided += decided_elements(output)
        shares += _decided_shares(reference)
        guarded = [GuardedStorage(storage, device) for storage in initial]
        arguments = inputs.over([storage.flat for storage in guarded])
        try:
            if compiled is None:
                compiled = compile_function(flat_function(user, device))
            with poisoned_memory([output.eager for output in reference.outputs], device):
                outputs = compiled(*arguments)
                if device != "cpu":
                    torch.cuda.synchronize()
        except Exception as error:
            raise CallRaised(call) from error
        if found := compare.call_failures(
            compare.Outcome(outputs, guarded, wanted, compare.geometries(arguments)),
            reference,
            initial,
            dict(zip(input_names(user, len(inputs.given)), inputs.places, strict=True)),
            [f"output {index}" for index in range(len(reference.outputs))],
            aliasing=aliasing,
        ):
            failures = tuple(replace(failure, call=call) for failure in found)
            return Verdict("failed", failures, "", call + 1, floats, decided)
    # Only now, since such a function can still make a compiler raise or crash.
    if not has_effect:
        raise Unsupported(_NOTHING_TO_COMPARE)
    return Verdict("passed", (), _wide_bounds_note(shares), len(user.calls), floats, decided)


def _decided_shares(reference: Reference) -> Iterator[tuple[float, str]]:
    """The share of decided elements in each tensor. In a total, a large one hides the rest."""
    named = [(f"output {index}", output) for index, output in enumerate(reference.outputs)]
    pairs = zip(reference.storages, reference.written, strict=True)
    named += [("a written input", storage) for storage, written in pairs if written is not None]
    for name, expected in named:
        eager = expected.eager
        if eager.numel() and (eager.is_floating_point() or eager.is_complex()):
            yield decided_elements(expected) / eager.numel(), name


def _wide_bounds_note(shares: list[tuple[float, str]]) -> str:
    share, name = min(shares, default=(1.0, ""))
    if share >= _LOW_SHARE:
        return ""
    return (
        f"Only {share:.0%} of {name} has narrow bounds as written, so a wrong value may have "
        "passed. One huge element widens the bounds of its whole tensor: use -inf for a mask, or "
        "return such elements apart. Otherwise, try inputs that f is less sensitive to."
    )


def _reference(
    user: PytorchCase, call: int, initial: list[Tensor]
) -> tuple[Reference, list[compare.Geometry | None], bool]:
    """Eager's results with bounds, the inputs' layouts afterwards, and whether f wrote to any."""
    inputs, count = user.calls[call], len(initial)

    def run(storages: list[Tensor]) -> list[Tensor]:
        return run_on(storages, inputs.over(storages))

    def run_on(storages: list[Tensor], arguments: list[Any]) -> list[Tensor]:
        outputs = tensors_in(user.run_eagerly(call, arguments))
        return [*storages, *(output.detach().resolve_conj().resolve_neg() for output in outputs)]

    state = _random_state(user.device)
    storages = inputs.copied(user.device)
    arguments = inputs.over(storages)
    versions = [storage._version for storage in storages]
    eager = run_on(storages, arguments)
    with poisoned_memory(eager[count:], user.device):
        again = run(inputs.copied(user.device))
    repeats = len(eager) == len(again) and all(map(same_bits, eager, again))
    if not repeats or not torch.equal(state, _random_state(user.device)):
        raise UsageError(
            f"{user.filename}: f draws random numbers, keeps state or reads uninitialised memory, "
            "so eager gives no single right answer. Make such values in make_inputs() and pass "
            "them to f."
        )
    expected = list(map(Expected, eager, estimated_bounds(run, initial, eager)))
    written = [_written(inputs, i, before, eager[i]) for i, before in enumerate(initial)]
    # A write may change no bit, and one through .data raises no version.
    wrote = versions != [s._version for s in storages] or any(w is not None for w in written)
    reference = Reference(expected[count:], expected[:count], written)
    return reference, compare.geometries(arguments), wrote


def _random_state(device: str) -> Tensor:
    on_gpu = [] if device == "cpu" else [torch.cuda.get_rng_state()]
    return torch.cat([torch.get_rng_state(), *on_gpu])


def _written(inputs: Inputs, index: int, before: Tensor, after: Tensor) -> Tensor | None:
    """The mask of written elements: all of a changed input, as a write may keep a value."""
    changed = (as_bytes(before) != as_bytes(after)).view(len(after), after.element_size()).any(1)
    if not changed.any():
        return None
    for place in inputs.places:
        if isinstance(place, View) and place.storage == index:
            view_of(changed, place.layout).fill_(True)
    return changed
