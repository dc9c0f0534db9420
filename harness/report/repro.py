"""repro.py: the text that the backend ran, its inputs, and one check against eager."""

import textwrap
from collections.abc import Callable, Mapping

from fusecheck.backends.base import Script
from fusecheck.ir.case import Call, Case, View
from fusecheck.ir.dtypes import ITEM_SIZES
from fusecheck.ir.verdict import Failure
from fusecheck.ops.source import function_source
from fusecheck.oracle.compare import (
    LAYOUT_CHANGED,
    OVERRUN,
    OVERRUN_CHECK,
    SHARES_SOURCE,
    WRONG_DEVICE,
)
from fusecheck.oracle.memory import GUARD_BYTES
from fusecheck.report.input_source import fills_its_storage, inputs_source, recipe_sources

# Identical calls in a repro of a race, for each one that it took on average to show it.
_RACE_MARGIN = 30
_CRASH_TRIES = 20


def repro_source(
    case: Case,
    failure: Failure,
    script_of: Callable[[Case], Script],
    device: str,
    environment: Mapping[str, str],
    timeout: float,
) -> str:
    """Exits non-zero while the defect lives."""
    script, earlier = script_of(case), [(one, script_of(one)) for one in case.history]
    standard = {"import faulthandler"} if failure.kind == "timeout" else set()
    standard |= {"import contextlib"} if earlier else set()
    if case.options.threads > 1:
        standard.add("from concurrent.futures import ThreadPoolExecutor")
    imports = dict.fromkeys(line for s in (script, *(s for _, s in earlier)) for line in s.imports)
    summary = [
        failure.message.partition("\n")[0][:200],
        ", ".join(f"{k} {v}" for k, v in environment.items() if k != "fusecheck"),
    ]
    head = "".join(f"# {line}\n" for text in summary if text for line in textwrap.wrap(text, 98))
    head += "\n".join([*sorted(standard), *[""] * bool(standard), "import torch", *imports])
    head += f'\n\ndevice = "{device}"\n'
    if device == "cpu" and any(s.length > 2**12 for call in case.calls for s in call.storages):
        head += "torch.set_num_threads(1)\n"
    if failure.kind == "timeout":
        head += f"faulthandler.dump_traceback_later({timeout:g}, exit=True)\n"
    parts = [head, *recipe_sources([*case.history, case])]
    parts += [_earlier_source(number, *pair) for number, pair in enumerate(earlier)]
    parts.append(script.body)
    if not script.defines_function:
        parts.append("# The same in eager PyTorch.\n" + function_source(case.program))
    guard = 0
    if failure.storage is not None and failure.pattern == "written outside the storage":
        guard = GUARD_BYTES // ITEM_SIZES[case.calls[failure.call].storages[failure.storage].dtype]
    threads = case.options.threads
    calls = case.calls[: (failure.call // threads + 1) * threads]
    makers = _makers(calls)
    parts += [inputs_source(name, case.program, call, guard) for call, name in makers.items()]
    parts.append(_main(case, calls, failure, script, makers, device, guard))
    return "\n\n".join(parts)


def _makers(calls: tuple[Call, ...]) -> dict[Call, str]:
    distinct = dict.fromkeys(calls)
    return {call: f"make_inputs{f'_{i}' * (len(distinct) > 1)}" for i, call in enumerate(distinct)}


def _call_with(script: Script, index: int, maker: str) -> str:
    return script.calls[index].replace("inputs", f"{maker}()", 1)


def _earlier_source(number: int, case: Case, script: Script) -> str:
    makers = _makers(case.calls)
    parts = [
        script.body,
        *(inputs_source(name, case.program, call) for call, name in makers.items()),
    ]
    parts.append("".join(_call_with(script, i, makers[c]) + "\n" for i, c in enumerate(case.calls)))
    body = textwrap.indent("\n".join(parts).replace("\n\n\n", "\n\n"), "    ")
    return (
        f"# The failure shows only after the same process has run this.\n"
        f"def earlier_{number}():\n{body}"
        f"\n\nwith contextlib.suppress(Exception):\n    earlier_{number}()\n"
    )


def _main(
    case: Case,
    calls: tuple[Call, ...],
    failure: Failure,
    script: Script,
    makers: dict[Call, str],
    device: str,
    guard: int,
) -> str:
    index, threads = failure.call, case.options.threads
    first = index - index % threads
    maker = makers[calls[index]]
    lines = [_call_with(script, i, makers[call]) for i, call in enumerate(calls[:first])]
    if failure.kind == "mutation" or failure.storage is not None:
        lines += [f"expected_inputs = {maker}()", "expected = f(*expected_inputs)"]
    else:
        lines.append(f"expected = f(*{maker}())")
    attempt = [f"inputs = {maker}()"]
    if failure.pattern == "never written" and failure.output is not None:
        attempt.append(f"torch.full_like(expected[{failure.output}], 90)  # Left in freed memory.")
    if threads > 1:
        others = [
            _call_with(script, i, makers[calls[i]]) for i in range(first, len(calls)) if i != index
        ]
        attempt += [f"with ThreadPoolExecutor({threads}) as pool:"]
        attempt += [f"    pool.submit(lambda: {other})" for other in others]
        attempt += [f"    outputs = {script.calls[index]}"]
    else:
        attempt.append(f"outputs = {script.calls[index]}")
    if failure.kind == "crash":
        attempt += ["torch.cuda.synchronize()"] * (device != "cpu")
        attempt.append("print(outputs)  # The crash may come only when they are read.")
    if failure.pattern == LAYOUT_CHANGED:
        attempt += _layout_check([one.name for one in case.program.inputs].index(failure.value))
    else:
        attempt += _check(calls[index], failure, guard)
    if failure.race:
        wrong, tries = failure.race
        lines.append(
            f"for _ in range({_RACE_MARGIN * tries // wrong}):"
            f"  # {wrong} of {tries} calls were wrong."
        )
        attempt = [f"    {line}" for line in attempt]
    lines += attempt
    if failure.kind == "crash" and failure.error.startswith("SIG") and script.reset:
        loop = f"for _ in range({_CRASH_TRIES}):  # A crash can depend on where objects lie."
        lines = ["kept = []", loop, *(f"    {line}" for line in lines + script.reset.splitlines())]
    return "".join(f"{line}\n" for line in lines)


def _check(call: Call, failure: Failure, guard: int) -> list[str]:
    got, want = f"outputs[{failure.output}]", f"expected[{failure.output}]"
    if failure.kind in ("error", "crash", "timeout"):
        return []
    if failure.kind == "aliasing":
        return _aliasing_check(failure)
    element = failure.elements[0] if failure.elements else None
    bitwise = element is not None and _differs_in_bits_alone(element.got, element.expected)
    if failure.kind == "mutation":
        position, view = _input_of(call, failure)
        length = call.storages[view.storage].length + 2 * guard
        whole = f".as_strided(({length},), (1,), 0)"
        if guard:
            return _guard_check(
                f"inputs[{position}]{whole}", f"expected_inputs[{position}]{whole}", guard
            )
        if fills_its_storage(call, view):
            whole = "" if failure.tolerance is not None and not bitwise else ".flatten()"
        got, want = f"inputs[{position}]{whole}", f"expected_inputs[{position}]{whole}"
    elif failure.output is None:
        return ["assert len(outputs) == len(expected), outputs"]
    elif failure.pattern == OVERRUN:
        return [f"got = {got}", *OVERRUN_CHECK]
    elif failure.kind != "value":
        field = "device" if failure.pattern == WRONG_DEVICE else failure.kind
        return [
            f'assert {got}.{field} == {want}.{field}, f"{{{got}.{field}}} != {{{want}.{field}}}"'
        ]
    at = f"[{', '.join(map(str, element.index)) or '()'}]" if element else ""
    if bitwise:
        # Other elements may differ from eager's by rounding.
        return [
            f"got = {got}{at}.reshape(1).view(torch.uint8)",
            f"want = {want}{at}.reshape(1).view(torch.uint8)",
            'assert torch.equal(got, want), f"the bytes are {got}, in eager {want}"',
        ]
    if failure.tolerance is not None or element is None:
        limits = f"rtol=0, atol={failure.tolerance or 0:g}, equal_nan=True"
        return [f"torch.testing.assert_close({got}, {want}, {limits})"]
    lines = [f"got = {got}{at}.item()"]
    if "nan" in element.low:
        return [*lines, 'assert got != got, f"{got}, where eager gives NaN"']
    lines.append(
        f"# Eager gives {element.expected}; rounding in any order stays within these bounds."
    )
    if element.low.startswith("complex"):
        lines.append(f"low, high = {element.low}, {element.high}")
        return [
            *lines,
            "assert low.real <= got.real <= high.real and low.imag <= got.imag <= high.imag, got",
        ]
    return [*lines, f"assert {element.low} <= got <= {element.high}, got"]


def _guard_check(got: str, want: str, guard: int) -> list[str]:
    return [
        f"got = {got}",
        f"want = {want}",
        f'assert torch.equal(got[:{guard}], want[:{guard}]), "written before the storage"',
        f'assert torch.equal(got[-{guard}:], want[-{guard}:]), "written after the storage"',
    ]


def _layout_check(position: int) -> list[str]:
    return [
        f"pair = inputs[{position}], expected_inputs[{position}]",
        "got, want = [(x.shape, x.stride(), x.storage_offset()) for x in pair]",
        'assert got == want, f"sizes, strides and offset are {got}, in eager {want}"',
    ]


def _differs_in_bits_alone(got: str, expected: str) -> bool:
    return got == expected or {got, expected} == {"0.0", "-0.0"}


def _input_of(call: Call, failure: Failure) -> tuple[int, View]:
    return next(
        (position, arg)
        for position, arg in enumerate(call.args)
        if isinstance(arg, View) and arg.storage == failure.storage
    )


def _aliasing_check(failure: Failure) -> list[str]:
    got, want = f"outputs[{failure.output}]", f"expected[{failure.output}]"
    if failure.storage is None:
        # Outputs may share less than eager's do, and an empty one shares nothing.
        check = [
            "for i, (other, eager) in enumerate(zip(outputs, expected)):",
            f"    if other.numel() and not shares({want}, eager):",
            f'        assert not shares({got}, other), f"shares memory with output {{i}}"',
        ]
    else:
        check = [
            f"got = [shares({got}, x) for x in inputs]",
            f"want = [shares({want}, x) for x in expected_inputs]",
            'assert got == want, f"shares memory with inputs {got}, in eager {want}"',
        ]
    return ["", "", *SHARES_SOURCE, "", "", *check]
