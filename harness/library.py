"""The functions behind the package's public names."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import hypothesis
import torch
from torch.utils._pytree import tree_leaves

from fusecheck.backends import driver_for, usable_driver
from fusecheck.backends.base import Backend, refuse_internal
from fusecheck.check.kernel.assertion import assert_matches
from fusecheck.check.kernel.search import Budget
from fusecheck.check.kernel.subject import Subject
from fusecheck.eager.arguments import make_arguments, tracking_gradients
from fusecheck.eager.devices import usable_device
from fusecheck.eager.op_probe import working_dtypes
from fusecheck.eager.tracing.inputs import Untraceable
from fusecheck.errors import Unsupported, UsageError
from fusecheck.execution.judge import judge
from fusecheck.ir.case import Case, Program
from fusecheck.ir.dtypes import ALL, FLOAT
from fusecheck.ir.verdict import Failure, Verdict
from fusecheck.ops import BUILT_IN_OPS, OPS, USER_PREFIX
from fusecheck.ops.pointwise import LIBM_ULPS, STAND_INS
from fusecheck.ops.record import Op
from fusecheck.ops.source import function_source
from fusecheck.ops.validation import is_usable_name, require_case
from fusecheck.ops.vocabulary import checked_names
from fusecheck.readers.pytorch.case import traced_case
from fusecheck.readers.pytorch.module import given_call
from fusecheck.report.input_source import inputs_source

_DOMAINS = ("any", "positive", "unit", "small", "nonzero")


def assert_matches_eager(
    case: Case,
    backend: str | Backend | type[Backend] | Callable[..., Any] = "inductor",
    *,
    device: str | torch.device | None = None,
) -> None:
    """Compile `case` in this process, and raise AssertionError if it differs from eager.

    `device` defaults to "cuda" for nvFuser, and otherwise to "cpu". A case that the backend
    declines, or that decides nothing, is rejected under Hypothesis and raises Unsupported
    elsewhere: it is never a pass.
    """
    __tracebackhide__ = True
    require_case(case)
    refuse_internal(backend)
    if device is None:
        device = driver_for(backend).default_device if isinstance(backend, str) else "cpu"
    device = usable_device(device)
    driver = usable_driver(backend, device)
    for earlier in case.history:
        judge(earlier, driver, device)
    errors: list[BaseException] = []
    verdict = judge(case, driver, device, caught=errors.append)
    cause = errors[0] if errors else None
    if verdict.failure:
        raise AssertionError(_explanation(driver.name, case, verdict.failure)) from cause
    if verdict.status == "fault":
        raise RuntimeError(
            f"a fault of fusecheck or of eager, not of {driver.name}: {verdict.reason}"
        ) from cause
    if reason := _why_unchecked(case, verdict):
        if hypothesis.currently_in_test_context():
            hypothesis.reject()
        raise Unsupported(f"the case was not checked ({reason})") from cause


def _why_unchecked(case: Case, verdict: Verdict) -> str | None:
    if verdict.status != "passed":
        return f"{verdict.status}: {verdict.reason}"
    if not case.program.nodes and not case.program.outputs:
        return "its program has no ops and no outputs"
    if verdict.float_elements and not verdict.decided_elements:
        return "the oracle could decide none of its float results"
    return None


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


def assert_kernel_matches(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    *inputs: Any,
    dtypes: Iterable[Any] = (),
    pinned: Mapping[str, Iterable[int]] | None = None,
    precondition: Callable[..., Any] | None = None,
    tf32: bool = False,
    non_finite: bool = False,
    scratch: Iterable[str] = (),
    seconds: float | None = None,
    max_inputs: int | None = None,
    seed: int = 0,
    timeout: float | None = None,
) -> None:
    """Raise AssertionError if `kernel` differs from `reference` on inputs varied from `inputs`.

    It runs where `inputs` are, and leaves them as they are. If too little could be checked, it
    raises Unsupported. See docs/kernel.md.
    """
    __tracebackhide__ = True
    on_gpu = any(isinstance(x, torch.Tensor) and x.is_cuda for x in tree_leaves(inputs))
    conditions = dtypes, pinned, precondition, tf32, non_finite, scratch
    device = "cuda" if on_gpu else "cpu"
    subject = Subject("assert_kernel_matches", device, kernel, reference, inputs, {}, *conditions)
    assert_matches(subject, seed, Budget(seconds, max_inputs, timeout))


def case_source(case: Case | Program) -> str:
    """The program as the source of a function `f`. It uses the globals `torch` and `device`."""
    if isinstance(case, Program):
        return function_source(case)
    require_case(case)
    return function_source(case.program, case.options.autocast)


def case_inputs(case: Case, *, device: str | torch.device = "cpu") -> list[list[Any]]:
    """Fresh arguments for each of the case's calls, with their strides, offsets and sharing."""
    require_case(case)
    name = usable_device(device)
    made = (make_arguments(case.program, call, name) for call in case.calls)
    return [tracking_gradients(case.program, arguments) for arguments in made]


def trace_case(function: Callable[..., Any], *inputs: Any) -> Case:
    """The case of one call of `function`. The inputs are left as they are."""
    if not callable(function):
        raise UsageError(f"function must be callable, not {type(function).__name__}.")
    try:
        return traced_case(given_call(function, inputs), spelled=True)
    except Untraceable as reason:
        raise UsageError(f"the function gives no case, because {reason}.") from None


def register_op(
    name: str,
    source: str,
    *,
    dtypes: Iterable[object] = FLOAT,
    domain: str = "any",
    ulps: int = LIBM_ULPS,
    monotone: bool = False,
    nvfuser: str | None = None,
) -> None:
    """Add a pointwise op, such as `register_op("hypot", "torch.hypot({0}, {1})", ulps=4)`.

    `source` is one torch op that gives a new tensor. `ulps` is the error allowed in a float
    result. If `monotone`, the op never changes direction along one operand, which lets the oracle
    judge it on operands that were rounded. `domain` says where the last operand should lie.
    `nvfuser` names the same op in `fd.ops`.
    """
    (wanted,) = checked_names("domain", [domain], _DOMAINS)
    if type(ulps) is not int or ulps < 0:
        raise UsageError(f"ulps must be a whole number from 0 up, not {ulps!r}.")
    if type(monotone) is not bool:
        raise UsageError(f"monotone must be True or False, not {monotone!r}.")
    if nvfuser is not None and not (isinstance(nvfuser, str) and nvfuser.isidentifier()):
        raise UsageError(f'nvfuser must be a name in fd.ops, such as "hypot", not {nvfuser!r}.')
    allowed = checked_names("dtype", dtypes, ALL) if isinstance(dtypes, Iterable) else None
    if not allowed:
        raise UsageError(f"dtypes must be a list of at least one dtype, not {dtypes!r}.")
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
    if not isinstance(name, str) or not is_usable_name(name):
        raise UsageError(f"{name!r} is not a lower-case name. Choose another.")
    names = {"nvfuser": nvfuser} if nvfuser else {}
    op = replace(op, dtypes=working_dtypes(op), stand_ins=STAND_INS, backend_names=names)
    op = replace(op, name=USER_PREFIX + name) if name in BUILT_IN_OPS else op
    if OPS.get(op.name, op) != op:
        raise UsageError(f"{name!r} is taken. Choose another name.")
    if monotone and op.dtypes & FLOAT:
        _require_float64(op)
    OPS[op.name] = op


def _require_float64(op: Op) -> None:
    try:
        working_dtypes(replace(op, dtypes=frozenset({"float64"})))
    except UsageError:
        raise UsageError(
            f"monotone=True needs {op.name} to work in float64, in which bounds are computed. "
            "Leave monotone out."
        ) from None
