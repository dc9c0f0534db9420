"""Checking one case in this process, and deciding whose fault an exception is."""

import functools
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from fusecheck.backends.base import Driver, Script
from fusecheck.backends.messages import shortened, well_formed
from fusecheck.eager.arguments import make_arguments, tracking_gradients
from fusecheck.eager.backward import input_gradients
from fusecheck.eager.execute import eager_function, source_function
from fusecheck.eager.trace import evaluate
from fusecheck.errors import InvalidCase, Unsupported, UsageError
from fusecheck.ir.case import FALLBACK_RANDOM, Case
from fusecheck.ir.verdict import Failure, Verdict
from fusecheck.ops.regions import TRACED_IN_EAGER
from fusecheck.oracle.check import CallRaised, EagerOutOfBounds, check_calls, failing_values
from fusecheck.oracle.eager_defects import eager_defect

_OUT_OF_MEMORY = ("out of memory", "OUT_OF_MEMORY", "can't allocate memory")
_FULL_DISK = ("No space left on device", "Disk quota exceeded", "Read-only file system")
# After any of these the process's CUDA context is useless.
_STICKY = {
    "illegal memory access": ("illegal memory access", "CUDA_ERROR_ILLEGAL_ADDRESS"),
    "misaligned address": ("misaligned address", "CUDA_ERROR_MISALIGNED_ADDRESS"),
    "illegal instruction": ("illegal instruction", "CUDA_ERROR_ILLEGAL_INSTRUCTION"),
    "launch failure": ("unspecified launch failure", "CUDA_ERROR_LAUNCH_FAILED"),
    "device-side assert": ("device-side assert triggered", "CUDA_ERROR_ASSERT"),
}


def judge(
    case: Case,
    driver: Driver,
    device: str,
    *,
    repeats: int = 1,
    survey: bool = False,
    script: Script | None = None,
    entering: Callable[[int], None] = lambda call: None,
    leaving: Callable[[int], None] = lambda call: None,
    caught: Callable[[BaseException], None] = lambda error: None,
) -> Verdict:
    """Compile and run a case, and compare it with eager.

    `survey` goes on past mismatches. `script` replaces the backend's own for this case.
    `entering` is told the number of each call before the compiler gets it. `leaving` is told
    the last such number once the calls have returned and the device has finished them. `caught`
    is given the exception that a call raised, which a verdict holds only as text.
    """

    last = -1

    def check() -> Verdict:
        if case.options.autocast and driver.language != "pytorch":
            raise Unsupported("autocast")
        if FALLBACK_RANDOM in case.options.switches and driver.random_settings is None:
            raise Unsupported("eager's random numbers")
        # Loaded within the first call, so that an error while compiling counts against it.
        load = functools.cache(
            functools.partial(driver.load, script or driver.script(case), device)
        )
        loading = threading.Lock()

        def run_call(index: int, inputs: list[Any]) -> Any:
            nonlocal last
            last = index
            entering(index)
            with loading:
                compiled = load()
            return compiled.run(index, inputs)

        def idle() -> None:
            leaving(last)

        compare = failing_values if survey else functools.partial(check_calls, repeats=repeats)
        try:
            verdict = compare(case, run_call, device, aliasing=driver.promises_aliasing, idle=idle)
        except EagerOutOfBounds:
            if defect := eager_defect(case, device):
                raise InvalidCase(defect) from None
            raise
        if verdict.status == "passed" and (reason := load().untested()):
            raise Unsupported(reason)
        return replace(verdict, facts=tuple(sorted(load().facts())))

    verdict = classified(check, driver, caught)
    if verdict.status in ("unsupported", "out-of-memory"):
        return replace(verdict, calls=max(last, 0))
    if verdict.failure and last < 0:
        return Verdict("fault", reason=f"in the reference run, {verdict.failure.message}")
    if verdict.failure and verdict.failure.kind == "error":
        call = verdict.failure.call
        lacking = _lacking_in_eager(case, call, device) if device != "cpu" else None
        return lacking or _refused_in_eager(case, call, device) or verdict
    return verdict


def _refused_in_eager(case: Case, call: int, device: str) -> Verdict | None:
    """The reference unrolls control flow, and so knows only some of what torch asks of it."""
    program = case.program
    if not any(node.op in TRACED_IN_EAGER for node in program.all_nodes):
        return None
    torch.compiler.reset()
    try:
        inputs = tracking_gradients(program, make_arguments(program, case.calls[call], device))
        input_gradients(program, inputs, source_function(program, device)(*inputs), case.options)
    except Exception as error:
        if not _sticky(error, call):
            return Verdict("unsupported", reason=f"eager raises {type(error).__name__} in a region")
    return None


def _lacking_in_eager(case: Case, call: int, device: str) -> Verdict | None:
    """Small references run on the CPU, which has kernels that other devices lack."""
    try:
        evaluate(case.program, case.calls[call], device)
    except (InvalidCase, torch.OutOfMemoryError) as refusal:
        # The compiler may have left the device in a state in which nothing runs.
        if isinstance(refusal, InvalidCase) and "CUDA error" not in str(refusal):
            return Verdict("unsupported", reason=f"eager on {device} refuses {refusal}"[:160])
    return None


def judge_eager(case: Case, device: str) -> Verdict:
    """Fails in the first call in which eager itself crashes on the device."""
    program, options = case.program, case.options
    function = eager_function(program, device, options.autocast)
    for index, call in enumerate(case.calls):
        crash = None
        try:
            arguments = tracking_gradients(program, make_arguments(program, call, device))
            input_gradients(program, arguments, function(*arguments), options)
        except Exception as error:
            crash = _sticky(error, index)
        # A library that meets the ruined context raises an error of its own.
        if crash := crash or _poisoned_context(index):
            return crash
    return Verdict("passed")


def classified(
    check: Callable[[], Verdict],
    driver: Driver,
    caught: Callable[[BaseException], None] = lambda error: None,
) -> Verdict:
    """The verdict of `check`, or the one that its exception stands for."""
    try:
        return check()
    except CallRaised as raised:
        error = raised.__cause__ or raised
        if isinstance(error, UsageError):
            raise error from None
        caught(error)
        verdict = _machine_limit(error) or _compiler_error(error, raised.call, driver)
        return replace(verdict, traceback=well_formed("".join(traceback.format_exception(error))))
    except Unsupported as refusal:
        return _declined(refusal)
    except InvalidCase as problem:
        return (
            _machine_limit(problem)
            or _sticky(problem, 0)
            or Verdict("invalid", reason=str(problem))
        )
    except EagerOutOfBounds as problem:
        return Verdict("fault", reason=str(problem))
    except UsageError:
        raise
    except Exception as error:
        return _machine_limit(error) or _sticky(error, 0) or _our_fault(error)


def _machine_limit(error: BaseException) -> Verdict | None:
    text = str(error)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        sign in text for sign in _OUT_OF_MEMORY
    ):
        return Verdict("out-of-memory", reason=shortened(text)[:200])
    for sign in _FULL_DISK:
        if sign in text:
            raise UsageError(
                f"the compiler cannot write its temporary files: {sign}. Free some space, or "
                "point TMPDIR at a disk that has some."
            )
    return None


def _sticky(error: BaseException, call: int) -> Verdict | None:
    for name, signs in _STICKY.items():
        if any(sign in str(error) for sign in signs):
            return _cuda_crash(name, call)
    return None


def _cuda_crash(name: str, call: int) -> Verdict:
    failure = Failure("crash", f"CUDA error: {name}", call, f"CUDA {name}")
    return Verdict("failed", (failure,), calls=call + 1)


def _poisoned_context(call: int) -> Verdict | None:
    """A kernel's fault surfaces late: as a library's error, or in the next program."""
    if torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError as error:
            return _sticky(error, call) or _cuda_crash("context lost", call)
    return None


def _compiler_error(error: BaseException, call: int, driver: Driver) -> Verdict:
    if crash := _sticky(error, call) or _poisoned_context(call):
        return crash
    # Dynamo wraps what its backend raises.
    if isinstance(inner := getattr(error, "inner_exception", error), Unsupported):
        return _declined(inner)
    if reason := driver.refusal(error):
        return Verdict("unsupported", reason=reason)
    if driver.is_misuse(error):
        return _our_fault(error)
    identity, message = driver.identify(error)
    failure = Failure("error", message, call, identity)
    return Verdict("failed", (failure,), calls=call + 1)


def _declined(refusal: Unsupported) -> Verdict:
    return Verdict("unsupported", reason=str(refusal) or "no reason given")


def _our_fault(error: BaseException) -> Verdict:
    headline = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"[:200]
    return Verdict("fault", reason=f"{headline}\n{''.join(traceback.format_exception(error))}")
