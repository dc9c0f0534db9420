"""Turning a call's description into tensors, and tensors back into descriptions."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fusecheck.eager import recipes
from fusecheck.ir.case import Call, Case, Input, Program, Storage, Values, View
from fusecheck.ir.dtypes import COMPLEX, FLOAT, REAL
from fusecheck.ir.layout import Layout, dense_layout

# Longer storages repeat a block of this prime length: drawing gigabytes would take minutes.
BLOCK_LENGTH = 16_777_259


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def layout_of(tensor: torch.Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for tensors that share a storage, also empty ones and those on the meta device."""
    return int(tensor.untyped_storage()._cdata)


def copies_of(operands: Sequence[Any]) -> list[Any]:
    """The same layouts and sharing, over storages of their own."""
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    storages = {storage_id(x): x.untyped_storage().clone() for x in tensors}

    def copy(x: torch.Tensor) -> torch.Tensor:
        storage = storages[storage_id(x)]
        plain = x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())
        return plain.conj() if x.is_conj() else plain

    return [copy(x) if isinstance(x, torch.Tensor) else x for x in operands]


@dataclass(frozen=True)
class Recipe:
    """A call to one of the functions in `recipes`. A complex storage is drawn as real pairs."""

    function: Callable[[int, torch.dtype, int, int, int], torch.Tensor]
    arguments: tuple[int, torch.dtype, int, int, int]


def recipe_for(storage: Storage) -> Recipe:
    values = storage.values
    kind, low, high = str(values.kind), values.low, values.high
    length, dtype = min(storage.length, BLOCK_LENGTH), storage.dtype
    if dtype in COMPLEX:
        length, dtype = 2 * length, dtype_name(torch_dtype(dtype).to_real())
    needs_floats = kind in ("real", "wide")
    if (needs_floats and dtype not in FLOAT) or (kind == "extreme" and dtype not in REAL):
        kind = "whole"
    if dtype == "bool":
        low, high = 0, 1
    elif dtype == "uint8":
        low, high = max(low, 0), max(high, 1)
    return Recipe(getattr(recipes, kind), (length, torch_dtype(dtype), values.seed, low, high))


def storage_contents(storage: Storage, device: str = "cpu") -> torch.Tensor:
    """A flat tensor, the same on every device."""
    dtype = torch_dtype(storage.dtype)
    if device == "meta" or not storage.length:
        return torch.empty(storage.length, dtype=dtype, device=device)
    if storage.values.kind == "literal":
        block = torch.tensor(storage.values.literal, dtype=dtype.to_real())
    else:
        recipe = recipe_for(storage)
        block = recipe.function(*recipe.arguments)
    if dtype.is_complex:
        block = torch.complex(block[0::2], block[1::2])
    block = block.to(device)
    if len(block) == storage.length:
        return block
    return block.repeat(-(-storage.length // len(block)))[: storage.length].clone()


def literal_storage(flat: torch.Tensor) -> Storage:
    parts = torch.view_as_real(flat.resolve_conj()).flatten() if flat.is_complex() else flat
    # One NaN object, so that equal cases compare equal.
    literal = tuple(math.nan if number != number else number for number in parts.tolist())
    return Storage(dtype_name(flat.dtype), len(flat), Values("literal", literal=literal))


def cpu_storages(program: Program, call: Call) -> set[int]:
    """The storages that stay on the CPU whatever the device."""
    return {
        arg.storage
        for parameter, arg in zip(program.inputs, call.args, strict=True)
        if parameter.kind == "cpu_scalar" and isinstance(arg, View)
    }


def make_storages(program: Program, call: Call, device: str) -> list[torch.Tensor]:
    on_cpu = cpu_storages(program, call)
    return [
        storage_contents(storage, "cpu" if index in on_cpu else device)
        for index, storage in enumerate(call.storages)
    ]


def view_of(flat: torch.Tensor, layout: Layout) -> torch.Tensor:
    return flat.as_strided(layout.sizes, layout.strides, layout.offset)


def filled_storages(call: Call, lengths: Sequence[int] = ()) -> set[int]:
    """The storages that hold one contiguous argument and nothing else."""
    lengths = lengths or [storage.length for storage in call.storages]
    users = Counter(view.storage for view in call.views)
    return {
        view.storage
        for view in call.views
        if users[view.storage] == 1
        and view.layout.numel == lengths[view.storage]
        and view.layout == dense_layout(view.layout.sizes)
    }


def arguments_over(call: Call, storages: Sequence[torch.Tensor]) -> list[Any]:
    """One that fills its storage is no view, as in a repro. Compilers look at `_base`."""
    filled = filled_storages(call, [flat.numel() for flat in storages])

    def tensor(arg: View) -> torch.Tensor:
        view = view_of(storages[arg.storage], arg.layout)
        return view.detach() if arg.storage in filled else view

    return [tensor(arg) if isinstance(arg, View) else arg for arg in call.args]


def tracking_gradients(program: Program, arguments: Sequence[Any]) -> list[Any]:
    pairs = zip(program.inputs, arguments, strict=True)
    return [_as_declared(parameter, x) for parameter, x in pairs]


def _as_declared(parameter: Input, x: Any) -> Any:
    if parameter.persistent:
        # Compilers take a parameter to stay where it is.
        return torch.nn.Parameter(x, parameter.requires_grad)
    return x.detach().requires_grad_() if parameter.requires_grad else x


def carried_inputs(case: Case, index: int) -> list[int]:
    """The positions of the inputs that this call takes over from the one before, as that left them.

    All the inputs in their storages must persist, and lie as they did.
    """
    if not index or case.options.threads > 1:
        return []

    def contents(call: Call) -> set[tuple[int, tuple[tuple[int, Layout], ...]]]:
        views = [(i, arg) for i, arg in enumerate(call.args) if isinstance(arg, View)]
        return {
            (storage.length, tuple((i, view.layout) for i, view in views if view.storage == number))
            for number, storage in enumerate(call.storages)
        }

    inputs = case.program.inputs
    same = contents(case.calls[index - 1]) & contents(case.calls[index])
    kept = (views for _, views in same if all(inputs[i].persistent for i, _ in views))
    return sorted(i for views in kept for i, _ in views)


def make_arguments(program: Program, call: Call, device: str = "cpu") -> list[Any]:
    return arguments_over(call, make_storages(program, call, device))
