"""Cases of one op each, with valid arguments from PyTorch's OpInfo database.

Importing the database changes torch's and Hypothesis's global settings, so call this only in a
process of its own.
"""

import functools
import itertools
import random
import re
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from fusecheck.eager.arguments import dtype_name
from fusecheck.eager.tracing.inputs import Untraceable
from fusecheck.errors import UsageError
from fusecheck.ir.case import Case
from fusecheck.readers.pytorch.case import traced_case
from fusecheck.readers.pytorch.module import given_call

# By a pattern of their names. An op that draws random numbers is refused when it is traced.
EXCLUDED = {
    r"(new_)?empty.*": "its result is uninitialised",
    r"(resize|resize_as)_|as_strided.*": "its result depends on the storage around its operand",
    r".*max_unpool.*|(index_|_unsafe_masked_index_)?put.*": "repeated indices leave it undefined",
    r"special\.bessel_[jy][01]": "eager's kernel has fewer right digits than CUDA's library",
    r"jiterator.*|.*sparse.*": "it needs a GPU or sparse tensors",
}
_DTYPE_WEIGHTS = {"float32": 8, "float64": 1, "float16": 1, "bfloat16": 1, "int64": 2, "bool": 0.5}
_DTYPE_WEIGHTS |= {"int32": 0.5, "int8": 0.5, "uint8": 0.5, "complex64": 0.5}
_SAMPLES_SEEN, _SAMPLES_TRIED = 40, 4
_MAX_ELEMENTS = 4096


@functools.cache
def _infos() -> list[Any]:
    from torch.testing._internal.common_methods_invocations import op_db

    infos = (info for info in op_db if not re.fullmatch("|".join(EXCLUDED), info.name))
    return sorted(infos, key=lambda info: (info.name, info.variant_test_name))


def opinfo_case(seed: int, turn: int, dtypes: Collection[str]) -> Case | None:
    """The ops take turns, in the seed's order. None if this one gives no case."""
    infos = random.Random(seed).sample(_infos(), len(_infos()))
    info, choose = infos[turn % len(infos)], random.Random(f"{seed}/{turn}")
    usable = sorted(
        {*map(dtype_name, info.supported_dtypes("cpu"))} & {*dtypes} & {*_DTYPE_WEIGHTS}
    )
    if not usable:
        return None
    (dtype,) = choose.choices(usable, [_DTYPE_WEIGHTS[name] for name in usable])
    drawn = info.sample_inputs("cpu", getattr(torch, dtype), requires_grad=False)
    samples = list(itertools.islice(drawn, _SAMPLES_SEEN))
    cases = (_case(info, each) for each in choose.sample(samples, len(samples))[:_SAMPLES_TRIED])
    return next(filter(None, cases), None)


def _case(info: Any, sample: Any) -> Case | None:
    leaves, tree = tree_flatten(((sample.input, *sample.args), sample.kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    if any(leaves[i].numel() > _MAX_ELEMENTS for i in places):
        return None

    def call(*tensors: Tensor) -> Any:
        given = dict(zip(places, tensors, strict=True))
        args, kwargs = tree_unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)], tree)
        return info.op(*args, **kwargs)

    try:
        case = traced_case(given_call(call, tuple(leaves[i] for i in places)))
    except (Untraceable, UsageError):
        return None
    return case if case.program.nodes and case.program.outputs else None
