"""Seeds from the functions that Inductor traces to get its patterns, such as attention's."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import torch

from fusecheck.eager.arguments import dtype_name
from fusecheck.ir.case import Case
from fusecheck.readers.seeds.seed import Seed, Turn, case_of_call

_MAX_SIZE = 16


@functools.cache
def precompiled_patterns() -> list[Any]:
    """Registers all of Inductor's patterns, and returns the records of those with a function."""
    from torch._inductor import pattern_matcher
    from torch._inductor.fx_passes import joint_graph, post_grad, pre_grad

    for passes in (pre_grad, joint_graph, post_grad):
        passes.lazy_init()
    records: list[Any] = pattern_matcher._known_precompiled_patterns
    # A tuple in torch 2.13, and a dataclass with the same fields in 2.16.
    return [r if isinstance(r, tuple) else [getattr(r, f.name) for f in fields(r)] for r in records]


@functools.cache
def seeds() -> list[Seed]:
    found = {}
    for function, examples, _, numbers, _ in precompiled_patterns():
        # Training and inference register the same function.
        name = f"{function.__name__} {[(dtype_name(x.dtype), *x.shape) for x in examples]}"
        found[name] = functools.partial(_case, function, examples, numbers or {})
    return [Seed(name, found[name], is_pattern=True) for name in sorted(found)]


def _case(
    function: Callable[..., Any], examples: Sequence[Any], numbers: Mapping[str, Any], turn: Turn
) -> Case | None:
    scale = turn.choose.pick((0.125, 0.5, 2.0, 4.0))
    half = turn.choose.pick((torch.float16, torch.bfloat16))

    def argument(example: torch.Tensor) -> Any:
        # A tensor without axes stands for a Python number there.
        if not example.ndim:
            return scale
        data = torch.rand([min(size, _MAX_SIZE) for size in example.shape])
        if example.dtype == torch.bool:
            return data > 0.2
        return (2 * data - 1).to(half if example.dtype == torch.float16 else example.dtype)

    # The registered numbers are only markers. Dropout has no one right answer.
    keywords = {name: 0.0 if "dropout" in name else scale for name in numbers}
    return case_of_call(function, *map(argument, examples), **keywords)
