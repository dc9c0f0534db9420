"""Once eager has failed a check: telling a defect of its own kernels from one of the bounds."""

import contextlib

import torch

from fusecheck.eager.arguments import arguments_over, make_storages, tracking_gradients
from fusecheck.eager.backward import input_gradients
from fusecheck.eager.execute import eager_function, seeded
from fusecheck.ir.case import Call, Case
from fusecheck.oracle.check import CallRaised, EagerOutOfBounds, check_calls
from fusecheck.oracle.memory import GUARD_BYTE, GuardedStorage, poisoned_memory


def eager_defect(case: Case, device: str) -> str | None:
    """What eager does wrong on that device. None if nothing shows."""
    # Only the CPU's results are repeatable to the bit.
    if device == "cpu" and _reads_unwritten_memory(case):
        return "eager's result depends on memory that the program never wrote"
    onednn = torch.backends.mkldnn
    if {onednn.matmul.fp32_precision, onednn.conv.fp32_precision} - {"none", "ieee"}:  # type: ignore[attr-defined]
        # The compiler has left it less precise.
        return None
    # These pick their kernels by hardware and layout, and some of those are wrong.
    name, library = ("oneDNN", onednn) if device == "cpu" else ("cuDNN", torch.backends.cudnn)
    # A crash or a lack of memory shows no wrong result.
    with contextlib.suppress(CallRaised):
        with library.flags(enabled=False, allow_tf32=None):
            passes_without = _passes(case, device)
        if passes_without and not _passes(case, device):
            return f"eager's result is wrong with {name}, and right without it"
    return None


def _reads_unwritten_memory(case: Case) -> bool:
    for call in case.distinct_calls:
        plain = _results(case, call, guard=0)
        with poisoned_memory((), "cpu"):
            poisoned = _results(case, call, GUARD_BYTE)
        if not all(
            ((a == b) | (a.isnan() & b.isnan())).all() for a, b in zip(plain, poisoned, strict=True)
        ):
            return True
    return False


def _results(case: Case, call: Call, guard: int) -> list[torch.Tensor]:
    program = case.program
    storages = [GuardedStorage(x, "cpu", guard) for x in make_storages(program, call, "cpu")]
    flats = [storage.flat for storage in storages]
    arguments = tracking_gradients(program, arguments_over(call, flats))
    with seeded(0, "cpu"):
        outputs = eager_function(program, "cpu", case.options.autocast)(*arguments)
    return [*outputs, *flats, *input_gradients(program, arguments, outputs, case.options).values()]


def _passes(case: Case, device: str) -> bool:
    function = eager_function(case.program, device, case.options.autocast)
    with contextlib.suppress(EagerOutOfBounds):
        return not check_calls(case, lambda _, args: function(*args), device, aliasing=True).failure
    return False
