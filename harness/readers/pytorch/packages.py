"""How a call departs from the inputs that an AOTInductor package was exported with."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind
from torch.utils._pytree import keystr, tree_leaves_with_path

_ADVICE = (
    "A package assumes this and checks nothing, unless AOTI_RUNTIME_CHECK_INPUTS=1 is set. "
    "Export with such an input, or convert it before the call."
)


def departure(program: torch.export.ExportedProgram, args: Any, kwargs: Any) -> str:
    """As sentences. Empty if the call keeps to what the package promises to handle."""
    return next((f"{each}. {_ADVICE}" for each in _departures(program, args, kwargs)), "")


def _departures(program: torch.export.ExportedProgram, args: Any, kwargs: Any) -> Iterator[str]:
    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
    own = (node for node, spec in pairs if spec.kind == InputKind.USER_INPUT)
    given = {keystr(path): x for path, x in tree_leaves_with_path((args, kwargs))}
    for node, (path, _) in zip(own, tree_leaves_with_path(program.example_inputs), strict=False):
        x, example = given.get(keystr(path)), node.meta.get("val")
        if isinstance(x, Tensor) and isinstance(example, Tensor):
            yield from (f"The input {node.name} has {each}" for each in _differences(x, example))
        elif isinstance(example, int | float | str) and x != example:
            yield f"The input {node.name} is {x!r}, and was exported as {example!r}"


def _differences(x: Tensor, example: Tensor) -> Iterator[str]:
    pairs = zip(example.shape, x.shape, strict=False)
    symbols = {size.node.expr: n for size, n in pairs if isinstance(size, torch.SymInt)}

    def at_these_sizes(numbers: Any) -> tuple[Any, ...]:
        return tuple(n if isinstance(n, int) else n.node.expr.subs(symbols) for n in numbers)

    sizes, strides = at_these_sizes(example.shape), at_these_sizes(example.stride())
    if x.dtype != example.dtype:
        yield f"dtype {x.dtype}, and was exported with {example.dtype}"
    elif tuple(x.shape) != sizes:
        yield f"sizes {tuple(x.shape)}, and was exported with {sizes}"
    elif any(n > 1 and a != b for n, a, b in zip(sizes, x.stride(), strides, strict=True)):
        yield f"strides {x.stride()}, which are not those that it was exported with, {strides}"
