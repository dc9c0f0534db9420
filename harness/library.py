"""The functions behind the package's public names."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import hypothesis
import torch

from fusecheck.backends import usable_driver
from fusecheck.backends.base import Backend, refuse_internal
from fusecheck.backends.nvfuser.lower import LOWERINGS
from fusecheck.backends.nvfuser.lower_pointwise import named
from fusecheck.eager.arguments import make_arguments, torch_dtype
from fusecheck.eager.execute import run_source
from fusecheck.errors import Unsupported, UsageError
from fusecheck.ir.case import Case, Program
from fusecheck.ir.dtypes import ALL, FLOAT
from fusecheck.ir.verdict import Failure
from fusecheck.ops import OPS
from fusecheck.ops.casefile import is_usable_name, require_case
from fusecheck.ops.record import Op
from fusecheck.ops.source import function_source
from fusecheck.ops.vocabulary import checked_names
from fusecheck.report.input_source import inputs_source
from fusecheck.runner import machine
from fusecheck.runner.judge import judge

_DOMAINS = ("any", "positive", "unit", "small", "nonzero")


def assert_matches_eager(
    case: Case,
    backend: str | Backend | type[Backend] | Callable[..., Any] = "inductor",
    *,
    device: str | None = None,
) -> None:
    """Compile `case` in this process, and raise AssertionError if it differs from eager.

    `device` defaults to "cuda" for nvFuser, and otherwise to "cpu". A case that the backend
    declines is rejected under Hypothesis, and raises Unsupported elsewhere: it is never a pass.
    """
    __tracebackhide__ = True
    require_case(case)
    refuse_internal(backend)
    device = str(device or ("cuda" if backend == "nvfuser" else "cpu"))
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise UsageError(f'device must be "cpu" or "cuda", not {device!r}.')
    driver = usable_driver(backend, device)
    if device != "cpu" and int(device.partition(":")[2] or 0) >= machine.gpu_count():
        raise UsageError(
            f'torch sees no GPU for {device!r} here. Use device="cpu", or a CUDA build of torch '
            "and a GPU."
        )
    for earlier in case.history:
        judge(earlier, driver, device)
    verdict = judge(case, driver, device)
    if verdict.failure:
        raise AssertionError(_explanation(driver.name, case, verdict.failure))
    if verdict.status == "fault":
        raise RuntimeError(
            f"a fault of fusecheck or of eager, not of {driver.name}: {verdict.reason}"
        )
    if verdict.status != "passed":
        if hypothesis.currently_in_test_context():
            hypothesis.reject()
        raise Unsupported(f"the case was not checked ({verdict.status}): {verdict.reason}")


def _explanation(backend: str, case: Case, failure: Failure) -> str:
    lines = [
        f"{backend} differs from eager ({failure.kind}) in call {failure.call + 1}: "
        f"{failure.message}"
    ]
    for element in failure.elements:
        bound = f" (from {element.low} to {element.high})" * (element.low != element.high)
        lines.append(
            f"  at {list(element.index)}: got {element.got}, expected {element.expected}{bound}"
        )
    inputs = inputs_source("make_inputs", case.program, case.calls[failure.call])
    return "\n".join([*lines, "", case_source(case), inputs])


def case_source(case: Case | Program) -> str:
    """The program as the source of a function `f`. It uses the globals `torch` and `device`."""
    if isinstance(case, Program):
        return function_source(case)
    require_case(case)
    return function_source(case.program)


def case_inputs(case: Case, *, device: str = "cpu") -> list[list[Any]]:
    """Fresh arguments for each of the case's calls, with their strides, offsets and sharing."""
    require_case(case)
    return [make_arguments(case.program, call, device) for call in case.calls]


def register_op(
    name: str,
    source: str,
    *,
    dtypes: Iterable[object] = FLOAT,
    domain: str = "any",
    ulps: int = 0,
    monotone: bool = False,
    nvfuser: str | None = None,
) -> None:
    """Add a pointwise op, such as `register_op("hypot", "torch.hypot({0}, {1})", ulps=4)`.

    `ulps` is the error allowed in a float result. If `monotone`, the op never changes direction
    along one operand, which lets the oracle judge it on operands that were rounded. `domain`
    says where the last operand should lie. `nvfuser` names the same op in `fd.ops`.
    """
    (wanted,) = checked_names("domain", [domain], _DOMAINS)
    if type(ulps) is not int or ulps < 0:
        raise UsageError(f"ulps must be a whole number from 0 up, not {ulps!r}.")
    allowed = checked_names("dtype", dtypes, ALL) if isinstance(dtypes, Iterable) else None
    if not allowed:
        raise UsageError(f"dtypes must be a list of at least one dtype, not {dtypes!r}.")
    arity = 0
    try:
        probe = Op(name, source, "pointwise", "", "")
        arity = probe.arity or 0
        compile(source.format(*"abc"[:arity]), name, "eval")
    except (SyntaxError, LookupError, TypeError, ValueError):
        arity = 0
    if not arity:
        raise UsageError(
            f"the source of {name} must be an expression of {{0}} and at most {{1}} and {{2}}."
        )
    rule = "opaque_monotone" if monotone else "opaque"
    form = "unary" if arity == 1 else "tensors"
    op = Op(name, source, "pointwise", form, rule, allowed, wanted, ulps, weight=3)  # type: ignore[arg-type]
    if not isinstance(name, str) or not is_usable_name(name) or OPS.get(name, op) != op:
        raise UsageError(f"{name!r} is taken or is not a lower-case name. Choose another.")
    _require_runnable(op, arity)
    OPS[name] = op
    if nvfuser:
        LOWERINGS[name] = named(nvfuser)


def _require_runnable(op: Op, arity: int) -> None:
    """In one of its dtypes at least. Else a campaign would only count its programs as invalid."""
    text = f"result = {op.source.format(*'abc'[:arity])}"
    for dtype in sorted(op.dtypes):
        operands = {name: torch.ones(2, dtype=torch_dtype(dtype)) for name in "abc"}
        try:
            result = run_source(text, "cpu", operands)["result"]
        except Exception as error:
            # A GPU-only kernel cannot be tried here, since importing must take no CUDA context.
            if isinstance(error, RuntimeError) and "cuda" in str(error).lower():
                return
            problem = f"{type(error).__name__}: {error}".partition("\n")[0]
        else:
            if isinstance(result, torch.Tensor) and result.shape == (2,):
                return
            problem = "it must give one tensor of its operands' shape"
    raise UsageError(f"the source of {op.name} does not work on {dtype} tensors: {problem}")
