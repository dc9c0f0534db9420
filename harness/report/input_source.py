"""A call's inputs as readable source, with their exact strides, offsets and sharing."""

import inspect
import textwrap
from typing import Any

import numpy
import torch

from fusecheck.eager.arguments import (
    BLOCK_LENGTH,
    cpu_storages,
    filled_storages,
    recipe_for,
    storage_contents,
)
from fusecheck.ir.case import Call, Case, Program, Storage, View
from fusecheck.ops.source import literal_source

# Longer storages are drawn by their recipe, which reads better than a page of numbers.
LITERAL_ELEMENTS = 96
_DEFAULT_DTYPES = ("float32", "int64", "bool")


def _is_spelled_out(storage: Storage) -> bool:
    return storage.length <= LITERAL_ELEMENTS or storage.values.kind == "literal"


def recipe_sources(cases: list[Case]) -> list[str]:
    """The functions that `inputs_source` refers to."""
    storages = (storage for case in cases for call in case.calls for storage in call.storages)
    used = {recipe_for(s).function: None for s in storages if not _is_spelled_out(s)}
    return [inspect.getsource(function) for function in used]


def inputs_source(name: str, program: Program, call: Call, guarded: bool = False) -> str:
    """A function that makes the inputs. `guarded` passes each storage through with_guards."""
    lines: list[str] = []
    shared: dict[int, str] = {}
    on_cpu, filled = cpu_storages(program, call), filled_storages(call)
    for parameter, arg in zip(program.inputs, call.args, strict=True):
        if not isinstance(arg, View):
            lines.append(f"{parameter.name} = {literal_source(arg)}")
            continue
        storage, layout = call.storages[arg.storage], arg.layout
        place = "" if arg.storage in on_cpu else "device"
        if arg.storage in filled and not guarded:
            lines.append(f"{parameter.name} = {_tensor(storage, place, layout.sizes)}")
            continue
        flat = _tensor(storage, place, (storage.length,))
        flat = f"with_guards({flat})" if guarded else flat
        if [view.storage for view in call.views].count(arg.storage) > 1:
            if arg.storage not in shared:
                shared[arg.storage] = f"shared{len(shared) or ''}"
                lines.append(f"{shared[arg.storage]} = {flat}")
            flat = shared[arg.storage]
        view = f"{layout.sizes}, {layout.strides}" + f", {layout.offset}" * bool(layout.offset)
        plain = ".detach()" * (arg.storage in filled)
        lines.append(f"{parameter.name} = {flat}.as_strided({view}){plain}")
    for p in program.inputs:
        if p.persistent:
            lines.append(
                f"{p.name} = torch.nn.Parameter({p.name}, requires_grad={p.requires_grad})"
            )
        elif p.requires_grad:
            lines.append(f"{p.name} = {p.name}.detach().requires_grad_()")
    lines.append(f"return [{', '.join(parameter.name for parameter in program.inputs)}]")
    wrapped = (
        textwrap.fill(
            line,
            100,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for line in lines
    )
    return f"def {name}():\n" + "\n".join(wrapped) + "\n"


def _tensor(storage: Storage, place: str, shape: tuple[int, ...]) -> str:
    keywords = (
        ""
        if storage.dtype in _DEFAULT_DTYPES and storage.length
        else f", dtype=torch.{storage.dtype}"
    )
    keywords += f", device={place}" if place else ""
    if not storage.length:
        return f"torch.empty({shape}{keywords})"
    if _is_spelled_out(storage):
        contents = storage_contents(storage).view(shape)
        return f"torch.tensor({_nested(contents.tolist(), contents.dtype)}{keywords})"
    recipe = recipe_for(storage)
    length, dtype, seed, low, high = recipe.arguments
    text = f"{recipe.function.__name__}({length}, {dtype}, seed={seed}, low={low}, high={high})"
    text += f".view(torch.{storage.dtype})" * ("complex" in storage.dtype)
    text += f".to({place})" * bool(place)
    if storage.length > BLOCK_LENGTH:
        text += f".repeat({-(-storage.length // BLOCK_LENGTH)})[:{storage.length}]"
    text += f".view({', '.join(map(str, shape))})" * (len(shape) != 1)
    # Or it would have a base, a longer storage or a version that the harness's input lacks.
    return f"{text}.clone()"


def _nested(item: Any, dtype: torch.dtype) -> str:
    if isinstance(item, list):
        return f"[{', '.join(_nested(inner, dtype) for inner in item)}]"
    if isinstance(item, float) and dtype != torch.float64:
        # The fewest digits that give this float32 back.
        item = float(str(numpy.float32(item)))
    return literal_source(item)
