"""The inputs of traced calls, described so that they can be made again anywhere."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fusecheck.eager.arguments import (
    dtype_name,
    literal_storage,
    storage_contents,
)
from fusecheck.eager.tracing.inputs import Inputs, Untraceable
from fusecheck.ir.case import Call, Storage, Values, View
from fusecheck.oracle.memory import as_bytes

# Longer storages are worth a search for a recipe that gives the same values.
LONG_STORAGE = 2**16
# A float takes at most 26 of a case.json's 32 MiB; the rest is room for the program.
MAX_LITERALS = 32 * 2**20 // 28


def described_calls(calls: Sequence[Inputs], index_positions: set[int]) -> tuple[Call, ...]:
    """The calls as a case holds them. The arguments at `index_positions` must keep their data."""
    room = MAX_LITERALS
    described = []
    for inputs in calls:
        kept = {p.storage for i in index_positions if isinstance(p := inputs.places[i], View)}
        storages = []
        for position, flat in enumerate(inputs.storages):
            count = len(flat) * (1 + flat.is_complex())
            storage = _exact_ramp(flat) if len(flat) > LONG_STORAGE else None
            if storage is None and (count <= room or len(flat) <= LONG_STORAGE):
                storage, room = literal_storage(flat), room - count
            if storage is None and position in kept and not flat.is_floating_point():
                raise Untraceable("its indices are too many to save in a case")
            storages.append(storage or over_same_range(flat, position))
        described.append(Call(tuple(inputs.places), tuple(storages)))
    return tuple(described)


def same_bits(first: Tensor, second: Tensor) -> bool:
    """Whether all bits are equal, but for a NaN's sign and payload, which case.json loses."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    flats = [t.detach().resolve_conj().resolve_neg().flatten() for t in (first, second)]
    one, other = (as_bytes(t.clone(memory_format=torch.contiguous_format)) for t in flats)
    if torch.equal(one, other):
        return True
    differs = (one != other).view(-1, first.element_size()).any(1)
    return bool((flats[0].isnan() & flats[1].isnan())[differs].all())


def _value_range(flat: Tensor) -> tuple[int, int]:
    real = torch.view_as_real(flat) if flat.is_complex() else flat
    ends = real.double().nan_to_num(0, 0, 0).clamp(-(2**61), 2**61).aminmax()
    return math.floor(ends.min), math.ceil(ends.max)


def _exact_ramp(flat: Tensor) -> Storage | None:
    low, high = _value_range(flat)
    if flat.is_complex() or not low <= flat[0].item() <= high:
        return None
    ramp = Storage(dtype_name(flat.dtype), len(flat), Values("ramp", int(flat[0]) - low, low, high))
    return ramp if same_bits(storage_contents(ramp), flat) else None


def over_same_range(flat: Tensor, seed: int) -> Storage:
    """Each storage needs its own seed, or swapped operands would not show."""
    whole = not flat.is_complex() and (not flat.is_floating_point() or not flat.frac().any())
    values = Values("whole" if whole else "real", seed, *_value_range(flat))
    return Storage(dtype_name(flat.dtype), len(flat), values)
