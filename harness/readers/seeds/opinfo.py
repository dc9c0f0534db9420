"""Seeds of one op each, with valid arguments from PyTorch's OpInfo database."""

import functools
import re
from typing import Any

from fusecheck.ir.case import Case
from fusecheck.readers.seeds.seed import Seed, Turn, case_of_call

# By a pattern of their names. An op that draws random numbers is refused when it is traced.
EXCLUDED = {
    r"(new_)?empty.*": "its result is uninitialised",
    r"(resize|resize_as)_|as_strided.*": "its result depends on the storage around its operand",
    r"special\.bessel_[jy][01]": "eager's kernel has fewer right digits than CUDA's library",
    r"jiterator.*|.*sparse.*": "it needs a GPU or sparse tensors",
}


@functools.cache
def infos() -> list[Any]:
    from torch.testing._internal.common_methods_invocations import op_db

    usable = (info for info in op_db if not re.fullmatch("|".join(EXCLUDED), info.name))
    return sorted(usable, key=lambda info: info.full_name)


@functools.cache
def seeds() -> list[Seed]:
    return [Seed(info.full_name, functools.partial(sampled_case, info)) for info in infos()]


def sampled_case(info: Any, turn: Turn) -> Case | None:
    dtype = turn.dtype(info.supported_dtypes("cpu"))
    others = (info.method_variant, info.inplace_variant, *(alias.op for alias in info.aliases))
    spelling = turn.choose.pick([info.op, info.op, *filter(None, others)])

    def case(sample: Any) -> Case | None:
        # An in-place op cannot broadcast its target, or give it another dtype.
        for function in dict.fromkeys((spelling, info.op)):
            try:
                return case_of_call(function, sample.input, *sample.args, **sample.kwargs)
            except (RuntimeError, TypeError):
                continue
        return None

    return turn.sampled(list(info.sample_inputs("cpu", dtype, requires_grad=False)), case)
