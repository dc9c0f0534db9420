"""The shape, dtype and storage that eager gives every value of a program in one call."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import torch

from fusecheck.eager.arguments import dtype_name, layout_of, make_arguments, storage_id
from fusecheck.eager.assumptions import require_one_meaning, require_saved_intact
from fusecheck.eager.execute import node_values, operands_of
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Call, Program, Values
from fusecheck.ir.dtypes import FLOAT, ITEM_SIZES
from fusecheck.ir.layout import Layout
from fusecheck.ops import OPS

# Real tensors are quicker than meta tensors up to about here, and their values get checked too.
SMALL_ELEMENTS = 2**17
# What torch imports at a process's first op on a meta tensor, which takes seconds.
META_IMPORT = "torch._dynamo"


@dataclass(frozen=True)
class TensorInfo:
    layout: Layout
    dtype: str
    # The first value that uses the same storage.
    root: str

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.sizes


Trace = dict[str, TensorInfo]


def evaluate(program: Program, call: Call, device: str) -> dict[str, Any]:
    """Every value as it stands when the program ends. Raises InvalidCase."""
    values = dict(zip(program.input_names, make_arguments(program, call, device), strict=True))
    for node in program.nodes:
        values |= node_values(node, operands_of(node, values), device)
    if has_constructs(program):
        require_one_meaning(program, values)
        require_saved_intact(program, values)
    return values


def has_constructs(program: Program) -> bool:
    return any(OPS[node.op].is_construct for node in program.nodes)


def runs_in_eager(program: Program, call: Call) -> bool:
    """Whether the call runs on real data, since meta tensors check no index and not every shape."""
    # Drawing millions of floats takes longer than the ops, and no op refuses any.
    ones = Values("literal", literal=(1.0,))
    storages = tuple(replace(s, values=ones) if s.dtype in FLOAT else s for s in call.storages)
    try:
        evaluate(program, replace(call, storages=storages), "cpu")
    except InvalidCase:
        return False
    return True


def is_small(call: Call) -> bool:
    sizes = [storage.length for storage in call.storages] + [v.layout.numel for v in call.views]
    return max(sizes, default=0) <= SMALL_ELEMENTS


def trace(program: Program, call: Call, *, shapes_only: bool = False) -> Trace:
    """What eager makes of each tensor. `shapes_only` allocates nothing, however large they are."""
    device = "cpu" if is_small(call) and not shapes_only else "meta"
    return _trace(program, call, device)


@functools.lru_cache(maxsize=256)
def _trace(program: Program, call: Call, device: str) -> Trace:
    roots: dict[int, str] = {}
    infos = {}
    for name, value in evaluate(program, call, device).items():
        if isinstance(value, torch.Tensor):
            if dtype_name(value.dtype) not in ITEM_SIZES:
                raise InvalidCase(f"{name} has {value.dtype}, which cases cannot hold")
            root = roots.setdefault(storage_id(value), name)
            infos[name] = TensorInfo(layout_of(value), dtype_name(value.dtype), root)
    return infos


def written_roots(program: Program, infos: Trace) -> set[str]:
    return {infos[name].root for node in program.writes for name in node.written}


def written_inputs(program: Program, infos: Trace) -> list[str]:
    """The inputs whose storage the program writes."""
    written = written_roots(program, infos)
    return [name for name in program.input_names if name in infos and infos[name].root in written]


def largest_value(infos: Trace) -> int:
    return max((info.layout.numel for info in infos.values()), default=0)
