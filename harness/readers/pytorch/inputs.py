"""The inputs that a user's maker returned, kept so that they can be made again anywhere."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import (
    dtype_name,
    layout_of,
    literal_storage,
    storage_contents,
    storage_id,
    view_of,
)
from fusecheck.ir.case import Call, Storage, Values, View
from fusecheck.ir.codec import MAX_FILE_BYTES
from fusecheck.ir.dtypes import ITEM_SIZES
from fusecheck.ir.layout import dense_layout
from fusecheck.oracle.memory import as_bytes
from fusecheck.readers.pytorch.recorder import Untraceable

# Longer storages are worth a search for a recipe that gives the same values.
LONG_STORAGE = 2**16
# A float takes at most 26 characters of case.json; the rest is room for the program.
MAX_LITERALS = MAX_FILE_BYTES // 28


@dataclass(frozen=True)
class Inputs:
    """The arguments of one call, and copies of their storages that nothing writes to."""

    given: tuple[Any, ...]
    # Each whole storage as a flat tensor, in the order in which the arguments first use them.
    storages: tuple[Tensor, ...]
    # For each argument: its place in a storage, in units of that storage's dtype, or the number.
    places: tuple[Any, ...]

    def over(self, storages: Sequence[Tensor]) -> list[Any]:
        """The arguments, as views of other storages. These may have a wider dtype."""
        made: dict[int, Any] = {}
        for value, place in zip(self.given, self.places, strict=True):
            if isinstance(place, View):
                flat = storages[place.storage]
                if value.dtype != self.storages[place.storage].dtype:
                    flat = flat.view(value.dtype)
                view = view_of(flat, layout_of(value))
                view = view.conj() if value.is_conj() else view
                view = torch._neg_view(view) if value.is_neg() else view
                made[id(value)] = view.detach().requires_grad_() if value.requires_grad else view
        return [made.get(id(value), value) for value in self.given]

    def copied(self, device: str) -> list[Tensor]:
        return [storage.to(device, copy=True) for storage in self.storages]


def kept_inputs(given: Sequence[Any]) -> Inputs:
    positions: dict[int, int] = {}
    storages: list[Tensor] = []
    places = []
    for value in given:
        if not isinstance(value, Tensor):
            places.append(value)
            continue
        position = positions.setdefault(storage_id(value), len(storages))
        if position == len(storages):
            storages.append(value.detach().new_empty(0).set_(value.untyped_storage()).clone())
        flat = storages[position]
        layout = layout_of(value) if value.dtype == flat.dtype else dense_layout(flat.shape)
        places.append(View(position, layout))
    return Inputs(tuple(given), tuple(storages), tuple(places))


def require_describable(inputs: Inputs) -> None:
    for value, place in zip(inputs.given, inputs.places, strict=True):
        if isinstance(value, complex):
            raise Untraceable("an input is a complex Python number, which a case cannot hold")
        if not isinstance(value, Tensor):
            continue
        if dtype_name(value.dtype) not in ITEM_SIZES:
            raise Untraceable(f"an input has {value.dtype}, which a case cannot hold")
        if value.requires_grad or value.is_conj() or value.is_neg():
            raise Untraceable("an input requires grad or is a lazily conjugated view")
        if value.dtype != inputs.storages[place.storage].dtype:
            raise Untraceable("inputs of different dtypes share a storage")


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
            if storage is None and position in kept:
                raise Untraceable("its indices are too many to save in a case")
            storages.append(storage or _over_same_range(flat))
        described.append(Call(inputs.places, tuple(storages)))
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


def _over_same_range(flat: Tensor) -> Storage:
    whole = not flat.is_complex() and (not flat.is_floating_point() or not flat.frac().any())
    values = Values("whole" if whole else "real", 0, *_value_range(flat))
    return Storage(dtype_name(flat.dtype), len(flat), values)
