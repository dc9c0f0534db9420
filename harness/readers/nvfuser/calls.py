"""The call that a script's inputs describe, or one made up from its declarations."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from fusecheck.eager.arguments import dtype_name, layout_of, storage_id
from fusecheck.ir.case import Argument, Call, Number, Storage, Values, View, unshared_call
from fusecheck.ir.dtypes import BOOL, INT
from fusecheck.readers.nvfuser.builder import FLOATING, category, tensor_dtype
from fusecheck.readers.nvfuser.declarations import declaration, invented_layout
from fusecheck.readers.nvfuser.steps import Handle, Step, Unreadable
from fusecheck.readers.nvfuser.tensors import MAX_LITERAL, ScriptTensors

# Not 1, which would be a broadcast, and a multiple of the usual vector widths.
_USUAL_SIZE = 8
# Exact in every float dtype, and unlike 0 or 1 it changes both a sum and a product.
_USUAL_FLOAT = 1.5
# Each guess translates the whole definition, and the likeliest come first.
_MAX_GUESSES = 24


def given_call(inputs: Sequence[Any], tensors: ScriptTensors) -> Call:
    args: list[View | Number] = []
    storages: list[Storage] = []
    places: dict[tuple[int, torch.dtype], int] = {}
    for position, given in enumerate(inputs):
        if isinstance(given, torch.Tensor):
            place = places.setdefault((storage_id(given), given.dtype), len(storages))
            if place == len(storages):
                storages.append(tensors.storage(given, seed=position))
            args.append(View(place, layout_of(given)))
        elif isinstance(given, bool | int | float):
            args.append(given)
        else:
            raise Unreadable(
                f"input {position} is a {type(given).__name__}. Give a tensor or a real number."
            )
    return Call(tuple(args), tuple(storages))


def lost_data_notes(inputs: Sequence[Any], tensors: ScriptTensors) -> Iterator[str]:
    for position, given in enumerate(inputs):
        if isinstance(given, torch.Tensor) and tensors.loses_data(given):
            yield (
                f"The data of input {position} ({dtype_name(given.dtype)} {list(given.shape)}) was "
                "replaced with random values, so a failure that needs it will not show. To keep "
                f"it, build it from no random tensor and with at most {MAX_LITERAL} elements."
            )


def invented_calls(steps: Sequence[Step]) -> Iterator[Call]:
    """Calls to try in turn, since symbolic sizes may have to match sizes that are spelt out."""
    constants = {s.results[0]: s.operands[0] for s in steps if s.op == "define_scalar"}
    shapes: list[tuple[int, ...]] = []
    for step in steps:
        for key in ("shape", "new_shape", "end_indices"):
            entries = step.keywords.get(key, ())
            sizes = [constants.get(e) if isinstance(e, Handle) else e for e in entries]
            if sizes and all(isinstance(size, int) and size > 0 for size in sizes):
                shapes.append(tuple(size for size in sizes if size is not None))
    shapes.sort(key=lambda shape: (shape.count(1), -len(shape)))
    singles = [(size,) for shape in shapes for size in shape if size > 1]
    guesses = dict.fromkeys([*(s for s in shapes if 1 not in s), (_USUAL_SIZE,), *shapes, *singles])
    for guess in list(guesses)[:_MAX_GUESSES]:
        inputs = [step for step in steps if step.is_input]
        yield unshared_call([_invented(step, guess, seed) for seed, step in enumerate(inputs)])


def _invented(step: Step, guess: tuple[int, ...], seed: int) -> Argument:
    if step.op == "define_scalar":
        floating = category(step.keywords["dtype"].torch_name) >= FLOATING
        return _USUAL_FLOAT if floating else guess[-1]
    dtype = tensor_dtype(step.keywords["dtype"])
    layout = invented_layout(declaration(step.keywords), guess)
    values = Values("whole" if dtype in INT | BOOL else "real", seed)
    return layout, Storage(dtype, layout.extent, values)
