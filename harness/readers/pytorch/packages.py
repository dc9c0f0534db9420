"""How a call departs from the inputs that an AOTInductor package was exported with."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind
from torch.utils._pytree import keystr, tree_leaves_with_path

_TEXT = (
    "An input's {} that it was exported with. {} has {}, and had {}. A package takes that as "
    "given, and checks tensors only with AOTI_RUNTIME_CHECK_INPUTS=1. Export with such an input, "
    "or convert it before the call."
)


def departure(program: torch.export.ExportedProgram, args: Any, kwargs: Any) -> str:
    """As sentences. Empty if the call keeps to what the package promises to handle."""
    return next(_departures(program, args, kwargs), "")


def _departures(program: torch.export.ExportedProgram, args: Any, kwargs: Any) -> Iterator[str]:
    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
    taken = (node for node, spec in pairs if spec.kind == InputKind.USER_INPUT)
    given = {keystr(path): x for path, x in tree_leaves_with_path((args, kwargs))}
    for node, (path, _) in zip(taken, tree_leaves_with_path(program.example_inputs), strict=False):
        x, example = given.get(keystr(path)), node.meta.get("val")
        if isinstance(x, Tensor) and isinstance(example, Tensor):
            for what, own, exported in _differences(x, example):
                yield _TEXT.format(what, node.name, own, exported)
        elif isinstance(example, int | float | str) and x != example:
            yield _TEXT.format("value is not the one", node.name, repr(x), repr(example))


def _differences(x: Tensor, example: Tensor) -> Iterator[tuple[str, Any, Any]]:
    pairs: Any = zip(example.shape, x.shape, strict=False)
    symbols = {size.node.expr: n for size, n in pairs if isinstance(size, torch.SymInt)}

    def here(number: Any) -> int:
        value = number if isinstance(number, int) else number.node.expr.subs(symbols)
        return int(number.node.hint if getattr(value, "free_symbols", None) else value)

    sizes, strides = tuple(map(here, example.shape)), tuple(map(here, example.stride()))
    if x.dtype != example.dtype:
        yield "dtype is not the one", x.dtype, example.dtype
    elif tuple(x.shape) != sizes:
        yield "sizes are not those", tuple(x.shape), sizes
    elif any(n > 1 and a != b for n, a, b in zip(sizes, x.stride(), strides, strict=True)):
        yield "strides are not those", x.stride(), strides
