"""Comparing all that one call did with the reference: outputs, input memory and aliasing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import layout_of, view_of
from fusecheck.ir import damage
from fusecheck.ir.case import Number, View
from fusecheck.ir.verdict import Failure
from fusecheck.oracle.bounds.reference import Expected, Reference
from fusecheck.oracle.elements import explained, wrong_elements
from fusecheck.oracle.memory import GuardedStorage, as_bytes, changed_elements
from fusecheck.oracle.stray_stores import stray_store

WRONG_DEVICE = "wrong device"
OVERRUN = "reaches beyond its storage"
# How a repro script tests its tensor `got` for that.
OVERRUN_CHECK = (
    "last = got.storage_offset() + sum((n - 1) * s for n, s in zip(got.shape, got.stride()))",
    "held = got.untyped_storage().nbytes() // got.element_size()",
    'assert last < held, f"the output ends at element {last} of a storage of {held}"',
)
# _shares, for a repro script.
SHARES_SOURCE = (
    "def shares(first, second):",
    "    if not torch.is_tensor(second) or first.device != second.device:",
    "        return False",
    "    storages = first.untyped_storage(), second.untyped_storage()",
    "    start = max(s.data_ptr() for s in storages)",
    "    return start < min(s.data_ptr() + s.nbytes() for s in storages)",
)
LAYOUT_CHANGED = "input's layout changed"
_TELLING_FIRST = ("shape", "dtype", "mutation", "value", "aliasing")

# Sizes, strides and offset.
Geometry = tuple[tuple[int, ...], tuple[int, ...], int]


@dataclass(frozen=True)
class Outcome:
    """What one call of compiled code left behind."""

    outputs: Any
    storages: list[GuardedStorage]
    # The arguments' geometries after the call: as eager leaves them, and as they are.
    wanted: list[Geometry | None]
    after: list[Geometry | None]
    # By the names of the inputs that require grad.
    gradients: dict[str, Tensor]


def call_failures(
    outcome: Outcome,
    reference: Reference,
    initial: list[Tensor],
    inputs: Mapping[str, View | Number],
    outputs: Sequence[str],
    *,
    aliasing: bool,
    device: str = "",
) -> list[Failure]:
    """The most telling first. Without `device`, outputs may lie anywhere."""
    found = list(_output_failures(outcome.outputs, reference, outputs, device))
    # None among these stands for the outputs as a whole.
    malformed = {failure.output for failure in found if failure.kind != "value"}
    views = {name: arg for name, arg in inputs.items() if isinstance(arg, View)}
    found += _layout_failures(outcome, inputs)
    found += _storage_failures(outcome.storages, initial, reference, views)
    if aliasing and None not in malformed:
        owner = {view.storage: name for name, view in views.items()}
        owners = [owner.get(index, "") for index in range(len(initial))]
        storages = [storage.flat for storage in outcome.storages]
        sound = {i: got for i, got in enumerate(outcome.outputs) if i not in malformed}
        found += _aliasing_failures(sound, storages, reference, outputs, owners)
    return sorted(found, key=lambda failure: _TELLING_FIRST.index(failure.kind))


def _output_failures(
    outputs: Any, reference: Reference, names: Sequence[str], device: str
) -> Iterator[Failure]:
    if not isinstance(outputs, tuple | list) or len(outputs) != len(names):
        what = f"{len(outputs)}" if isinstance(outputs, tuple | list) else f"{type(outputs)}"
        yield Failure("shape", f"expected a sequence of {len(names)} outputs, got {what}")
        return
    for index, (got, expected) in enumerate(zip(outputs, reference.outputs, strict=True)):
        eager, label = expected.eager, f"output {index}"
        place: dict[str, Any] = {"value": names[index], "output": index}
        if not isinstance(got, Tensor):
            yield Failure("dtype", f"{label} is a {type(got).__name__}, not a tensor", **place)
        elif got.shape != eager.shape:
            shapes = f"{list(got.shape)}, where eager gives {list(eager.shape)}"
            pattern = damage.AXIS_COLLAPSED * _has_collapsed_axis(got.shape, eager.shape)
            yield Failure("shape", f"{label} has shape {shapes}", pattern=pattern, **place)
        elif got.dtype != eager.dtype:
            yield Failure(
                "dtype", f"{label} is {got.dtype}, where eager gives {eager.dtype}", **place
            )
        elif device and _is_misplaced(got, device):
            message = f"{label} is on {got.device}, in a run on {device}"
            yield Failure("dtype", message, pattern=WRONG_DEVICE, **place)
        elif overrun := _overrun(got):
            yield Failure("shape", f"{label} {overrun}", pattern=OVERRUN, **place)
        else:
            got = got.detach().to(eager.device)
            if (wrong := wrong_elements(got, expected)).any():
                yield explained(Failure("value", label, **place), got, expected, wrong)


def _has_collapsed_axis(got: torch.Size, wanted: torch.Size) -> bool:
    return len(got) == len(wanted) and all(n in (1, m) for n, m in zip(got, wanted, strict=True))


def _is_misplaced(output: Tensor, device: str) -> bool:
    # The reference cannot say, as it may have run on the CPU. CPU scalars rightly stay there.
    if device == "cpu":
        return not output.is_cpu
    return output.dim() > 0 if output.is_cpu else output.is_meta


def _overrun(output: Tensor) -> str:
    """To read such a tensor is to read memory that is not its own."""
    if type(output) is not Tensor or output.layout != torch.strided or not output.numel():
        return ""
    needed = layout_of(output).extent
    held = output.untyped_storage().nbytes() // output.element_size()
    return f"{OVERRUN}: its strides span {needed} elements of {held}" if needed > held else ""


def geometries(arguments: Sequence[Any]) -> list[Geometry | None]:
    return [
        (x.shape, x.stride(), int(x.storage_offset())) if isinstance(x, Tensor) else None
        for x in arguments
    ]


def _layout_failures(outcome: Outcome, inputs: Mapping[str, View | Number]) -> Iterator[Failure]:
    for (name, arg), old, new in zip(inputs.items(), outcome.wanted, outcome.after, strict=True):
        if old != new and old and new and isinstance(arg, View):
            was, now = (
                f"sizes {list(g[0])}, strides {list(g[1])}, offset {g[2]}" for g in (old, new)
            )
            message = f"input {name} has {now} after the call, where eager leaves {was}"
            yield Failure(
                "mutation", message, value=name, storage=arg.storage, pattern=LAYOUT_CHANGED
            )


def _storage_failures(
    guarded: list[GuardedStorage],
    initial: list[Tensor],
    reference: Reference,
    inputs: Mapping[str, View],
) -> Iterator[Failure]:
    for index, (storage, before) in enumerate(zip(guarded, initial, strict=True)):
        got, damaged = storage.fetch(before.device)
        expected, written = reference.storages[index], reference.written[index]
        intact = not damaged.any()
        unchanged = torch.equal(as_bytes(got), as_bytes(before))
        if written is None and unchanged and intact:
            continue
        views = {name: view.layout for name, view in inputs.items() if view.storage == index}
        viewed = torch.zeros_like(got, dtype=torch.bool)
        for layout in views.values():
            view_of(viewed, layout).fill_(True)
        # What the program does not write must keep every bit, a zero's sign included.
        wrong = changed_elements(got, before)
        if written is not None:
            if got.is_floating_point() or got.is_complex():
                # A compiler may compute the rest of a written input too, as it does a result.
                wrong &= ~(viewed & ((got == before) | (got.isnan() & before.isnan())))
            wrong = torch.where(written, wrong_elements(got, expected), wrong)
        name = next(iter(views), "")
        label = f"the storage of input {' and '.join(views)}"
        if wrong.any():
            stored = written is not None and intact and not unchanged
            if stored and (stray := stray_store(got, before, expected, views.values())):
                pattern = stray
            elif (wrong & ~viewed).any() or not intact:
                pattern = damage.OUTSIDE_VIEW
            elif unchanged:
                pattern = damage.UNCHANGED
            else:
                pattern = damage.READ_ONLY_CHANGED if written is None else ""
            failure = Failure("mutation", label, value=name, storage=index, pattern=pattern)
            yield explained(failure, got, expected, wrong)
        elif not intact:
            yield _guard_failure(damaged, label, name, index, len(got))


def _guard_failure(damaged: Tensor, label: str, name: str, index: int, length: int) -> Failure:
    half = len(damaged) // 2
    positions = [p - half + (p >= half) * length for p in damaged.nonzero().flatten().tolist()]
    return Failure(
        "mutation",
        f"{label}: {len(positions)} elements beyond its {length} were written, "
        f"the first at {positions[0]} (written outside the storage)",
        value=name,
        storage=index,
        shape=(length,),
        wrong=len(positions),
        pattern=damage.OUTSIDE_STORAGE,
        positions=tuple(positions),
        tolerance=0.0,
    )


def _shares(first: Tensor, second: Tensor) -> bool:
    """By storages' ranges, since DLPack gives a view a storage that starts within its base's."""
    if not first.numel() or not second.numel() or first.device != second.device:
        return False
    one, other = first.untyped_storage(), second.untyped_storage()
    start, other_start = one.data_ptr(), other.data_ptr()
    return max(start, other_start) < min(start + one.nbytes(), other_start + other.nbytes())


def _aliasing_failures(
    outputs: Mapping[int, Tensor],
    storages: Sequence[Tensor],
    reference: Reference,
    names: Sequence[str],
    owners: Sequence[str],
) -> Iterator[Failure]:
    """`owners` names an input of each storage."""
    pairs: list[tuple[str, int | None, Tensor, Expected]] = [
        (f"input {owner}", index, storages[index], reference.storages[index])
        for index, owner in enumerate(owners)
    ]
    for index, got in outputs.items():
        expected = reference.outputs[index]
        for label, storage, other, other_expected in pairs:
            shares = _shares(got, other)
            if shares != _shares(expected.eager, other_expected.eager) and (
                # Whether two results share memory can depend on strides, which nobody promises.
                storage is not None or shares
            ):
                verb, eager = ("shares", "does not") if shares else ("does not share", "does")
                yield Failure(
                    "aliasing",
                    f"output {index} {verb} memory with {label}; in eager it {eager}",
                    value=names[index],
                    output=index,
                    storage=storage,
                    pattern=damage.SHARED if shares else damage.NOT_SHARED,
                )
                break
        pairs.append((f"output {index}", None, got, expected))
