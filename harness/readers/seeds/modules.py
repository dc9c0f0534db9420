"""Seeds of one nn.Module each, with the options and inputs of PyTorch's ModuleInfo database."""

import functools
from typing import Any

from fusecheck.ir.case import Case
from fusecheck.readers.seeds.seed import Seed, Turn, case_of_call


@functools.cache
def seeds() -> list[Seed]:
    from torch.testing._internal.common_modules import module_db

    infos = sorted((info for info in module_db if not info.is_lazy), key=lambda info: info.name)
    return [Seed(info.name, functools.partial(_sampled_case, info)) for info in infos]


def _sampled_case(info: Any, turn: Turn) -> Case | None:
    dtype, training = turn.dtype(info.supported_dtypes("cpu")), turn.choose.chance(0.5)
    samples = info.module_inputs_func(
        info, device="cpu", dtype=dtype, requires_grad=False, training=training
    )

    def case(sample: Any) -> Case | None:
        made, called = sample.constructor_input, sample.forward_input
        module = info.module_cls(*made.args, **made.kwargs).to(dtype).train(training)
        return case_of_call(module.requires_grad_(False), *called.args, **called.kwargs)

    return turn.sampled(samples, case)
