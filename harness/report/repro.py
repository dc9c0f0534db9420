"""repro.py: the text that the backend ran, its inputs, and one check against eager.

A script exits 0 if the defect does not show, and CANNOT_RUN if it cannot tell. Any other end
shows the defect. The status comes from sys.excepthook, so whoever runs a script through runpy
must hand an uncaught exception to that hook, as the interpreter does.
"""

import ast
import inspect
import io
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from fusecheck.backends.base import Script
from fusecheck.eager.arguments import carried_inputs, filled_storages
from fusecheck.eager.gradients import gradients_of, output_gradient
from fusecheck.errors import CANNOT_RUN
from fusecheck.ir import damage
from fusecheck.ir.case import Call, Case, View
from fusecheck.ir.verdict import Failure
from fusecheck.ops.source import function_source
from fusecheck.report.input_source import inputs_source, recipe_sources
from fusecheck.report.repro_checks import (
    GUARDS_SOURCE,
    check_lines,
    compares_one_element,
    gradients_source,
    needs_guards,
)
from fusecheck.report.repro_reference import ReproReference, repro_reference
from fusecheck.report.text import printable

# Identical calls in a repro of a race, for each one that it took on average to show it.
_RACE_MARGIN = 30
_CRASH_TRIES = 20
WITHOUT_RESULTS = ("error", "crash", "timeout", "unsupported", "out-of-memory")
# A backward pass may also overwrite an input or an output that it has saved.
_AFTER_BACKWARD = ("gradient", "value", "mutation", *WITHOUT_RESULTS)
_NO_MEMORY = ("MemoryError", "out of memory", "OUT_OF_MEMORY", "allocate memory")
# fusecheck.Unsupported, by itself and as Dynamo wraps it.
_DECLINED = ("errors.Unsupported", "\nUnsupported: ")
# Signs that an exception comes from the machine, or from a build that lacks an API.
_OBSTACLES = (
    *(*_NO_MEMORY, "No space left", "InvalidCxxCompiler", "TritonMissing"),
    *("ImportError", "ModuleNotFound", "AttributeError", "incompatible function arguments"),
)
# Where a backend's text goes from defining and configuring to compiling.
_COMPILING = re.compile(r"^(?=compiled = |with )", re.MULTILINE)

# It names no builtin and no global, since a user's file may rebind any.
_EXIT_STATUS = f'''\
def defect_is(symptom, saying=("",), unless=()):
    """From here on, any other exception means that this script cannot tell."""
    import sys

    def hook(kind, error, trace):
        sys.__excepthook__(kind, error, trace)
        text = f"{{kind.__mro__}} {{error}}"
        fits = [s for s in saying if s in text] and not [s for s in unless if s in text]
        sys.exit(1 if symptom in kind.__mro__ and fits else {CANNOT_RUN})

    sys.excepthook = hook


defect_is(None)
'''
_STEPS = '''\
def carried(old, new, places):
    """The next step's inputs. Those at `places` are the old ones, as the last step left them."""
    return [old[place] if place in places else x for place, x in enumerate(new)]


def copied(inputs):
    copies = copy.deepcopy([x.detach() if torch.is_tensor(x) else x for x in inputs])
    pairs = zip(inputs, copies)
    return [y.requires_grad_(x.requires_grad) if torch.is_tensor(x) else y for x, y in pairs]
'''


@dataclass(frozen=True)
class _Calls:
    """The source text of the calls that lead to a failure."""

    # Expressions for the failing call's inputs, and for its storage at fault, as check_lines takes.
    inputs: str
    storage: str
    # Lines that make the earlier calls, compiled and in eager, and that set `outputs`.
    earlier: Sequence[str]
    earlier_eager: Sequence[str]
    failing: Sequence[str]
    # Whether the failing call's inputs are in part what the earlier calls left.
    are_steps: bool = False


def repro_source(
    case: Case,
    failure: Failure,
    script_of: Callable[[Case], Script],
    device: str,
    environment: Mapping[str, str],
    timeout: float,
    guarded: bool = False,
) -> str:
    """The repro script of a case. A stray read shows only if `guarded` puts our bands by inputs."""
    if failure.kind in ("unsupported", "out-of-memory"):
        failure = replace(failure, call=len(case.calls) - 1)
    script, earlier = script_of(case), [(one, script_of(one)) for one in case.history]
    threads, guarded = case.options.threads, guarded or needs_guards(failure)
    are_steps = any(carried_inputs(case, index) for index in range(failure.call + 1))
    standard = ["import contextlib"] * bool(earlier) + ["import copy"] * are_steps
    standard += ["from concurrent.futures import ThreadPoolExecutor"] * (threads > 1)
    imports = dict.fromkeys(line for s in (script, *(s for _, s in earlier)) for line in s.imports)
    head = "\n".join([*standard, "import torch", *imports, f'\ndevice = "{device}"'])
    if device == "cpu" and any(s.length > 2**12 for call in case.calls for s in call.storages):
        head += "\ntorch.set_num_threads(1)"
    parts = [opening(failure, environment), head + "\n"]
    parts += recipe_sources([*case.history, case]) + [GUARDS_SOURCE] * guarded
    differentiates = case.program.has_gradients and failure.kind in _AFTER_BACKWARD
    if differentiates:
        parts += [inspect.getsource(output_gradient), inspect.getsource(gradients_of)]
        parts.append(gradients_source(case))
    parts += [_history_source(number, *pair) for number, pair in enumerate(earlier)]
    definitions, compiling = _stages(script, failure)
    parts.append(definitions)
    if not script.defines_function:
        parts.append("# The same in eager PyTorch.\n" + function_source(case.program))
    reference = repro_reference(case, failure, failure.kind not in WITHOUT_RESULTS)
    parts += [*reference.definitions, _STEPS * are_steps]
    calls = case.calls[: (failure.call // threads + 1) * threads]
    makers = _makers(calls)
    parts += [inputs_source(name, case.program, call, guarded) for call, name in makers.items()]
    lines = _case_calls(calls, failure, script, threads)
    if are_steps:
        lines = _in_steps(lines, replace(case, calls=calls), script)
    lines = replace(lines, failing=[*reference.seeding, *lines.failing])
    if differentiates:
        lines = replace(lines, failing=[*lines.failing, "gradients = by_input(outputs, inputs)"])
    parts.append(_trial(lines, reference, compiling, failure, script, device, timeout))
    return "\n\n".join(filter(None, parts))


def tells_when_it_cannot_run(repro: str) -> bool:
    """False for a script of format 1, which exits 1 whatever goes wrong."""
    return "sys.excepthook = hook" in repro


def plain_script(repro: str) -> str:
    """A repro of any format, less all that serves only its exit status."""
    try:
        module = ast.parse(repro)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return repro
    hooks = [n for n in module.body if isinstance(n, ast.FunctionDef) and n.name == "defect_is"]
    if not hooks:
        return repro
    lines, end = io.StringIO(repro, newline="").readlines(), None
    for node in ast.walk(module):
        match node:
            case ast.Expr(ast.Call(ast.Name("defect_is"), [symptom]), end_lineno=int(last)):
                lines[node.lineno - 1 : last] = [""] * (last - node.lineno + 1)
                # Only the proof that it compiled follows the script's second "no symptom".
                if ast.unparse(symptom) == "None" and node in module.body[2:]:
                    end = node.lineno
    return "".join(lines[hooks[0].end_lineno : end]).strip() + "\n"


def opening(failure: Failure, environment: Mapping[str, str]) -> str:
    """A script's first lines. Python looks for `coding:` in two, so those are our own."""
    versions = ", ".join(f"{k} {v}" for k, v in environment.items() if k != "fusecheck")
    headline = textwrap.shorten(printable(failure.message).partition("\n")[0], 280)
    lines = [
        f"Exits 1 or dies while this defect shows, 0 if not, {CANNOT_RUN} if it cannot tell.",
        "",
        *textwrap.wrap(headline, 98, break_long_words=False, break_on_hyphens=False),
        *textwrap.wrap(printable(versions), 98, break_long_words=False, break_on_hyphens=False),
    ]
    return "".join(f"# {line}".rstrip() + "\n" for line in lines) + "\n" + _EXIT_STATUS


def _stages(script: Script, failure: Failure) -> tuple[str, str]:
    """The backend's text: what comes before eager has run, and what may show the defect."""
    return split_at_compiling(script) if failure.kind in WITHOUT_RESULTS else (script.body, "")


def split_at_compiling(script: Script) -> tuple[str, str]:
    compiling = _COMPILING.search(script.body)
    cut = compiling.start() if compiling else 0
    return script.body[:cut].rstrip("\n") + "\n" * bool(cut), script.body[cut:]


def _makers(calls: tuple[Call, ...]) -> dict[Call, str]:
    distinct = dict.fromkeys(calls)
    return {call: f"make_inputs{f'_{i}' * (len(distinct) > 1)}" for i, call in enumerate(distinct)}


def _call_lines(calls: tuple[Call, ...], script: Script) -> list[str]:
    makers = _makers(calls)
    return [script.calls[i].replace("inputs", f"{makers[c]}()", 1) for i, c in enumerate(calls)]


def _history_source(number: int, case: Case, script: Script) -> str:
    parts = [
        script.body,
        *(inputs_source(name, case.program, call) for call, name in _makers(case.calls).items()),
        "".join(f"{line}\n" for line in _call_lines(case.calls, script)),
    ]
    body = textwrap.indent("\n".join(parts).replace("\n\n\n", "\n\n"), "    ")
    return (
        f"# The failure shows only after the same process has run this.\n"
        f"def earlier_{number}():\n{body}"
        f"\n\nwith contextlib.suppress(Exception):\n    earlier_{number}()\n"
    )


def _case_calls(calls: tuple[Call, ...], failure: Failure, script: Script, threads: int) -> _Calls:
    index, lines, makers = failure.call, _call_lines(calls, script), _makers(calls)
    first = index - index % threads
    failing = [f"outputs = {script.calls[index]}"]
    if threads > 1:
        others = [
            f"pool.submit(lambda: {lines[i]})" for i in range(first, len(calls)) if i != index
        ]
        failing = _block(f"with ThreadPoolExecutor({threads}) as pool:", others + failing)
    eager = [f"f(*{name}())" for call, name in makers.items() if call != calls[index]]
    storage = _storage_source(calls[index], failure)
    return _Calls(f"{makers[calls[index]]}()", storage, lines[:first], eager, failing)


def _in_steps(lines: _Calls, case: Case, script: Script) -> _Calls:
    makers = _makers(case.calls)
    *earlier, last = (
        f"carried(inputs, {makers[call]}(), {places})" if places else f"{makers[call]}()"
        for index, call in enumerate(case.calls)
        for places in [carried_inputs(case, index)]
    )
    steps = [line for i, x in enumerate(earlier) for line in (f"inputs = {x}", script.calls[i])]
    return replace(lines, inputs=last, earlier=steps, are_steps=True)


def _storage_source(call: Call, failure: Failure) -> str:
    for position, arg in enumerate(call.args):
        if isinstance(arg, View) and arg.storage == failure.storage:
            whole = f".as_strided(({call.storages[arg.storage].length},), (1,), 0)"
            if arg.storage in filled_storages(call):
                whole = ".flatten()" * compares_one_element(failure)
            return f"{{}}[{position}]{whole}"
    return ""


def _block(opening: str, lines: Sequence[str]) -> list[str]:
    return [opening, *(f"    {line}".rstrip() for line in lines)]


def _trial(
    calls: _Calls,
    reference: ReproReference,
    compiling: str,
    failure: Failure,
    script: Script,
    device: str,
    timeout: float,
) -> str:
    """The end of every script: eager runs, then the compiler, then the check."""
    lines, attempt, late = [f"expected_inputs = {calls.inputs}"], [f"inputs = {calls.inputs}"], []
    if calls.are_steps and failure.kind in WITHOUT_RESULTS:
        lines = [calls.earlier[0].replace("inputs", "expected_inputs", 1), *reference.lines]
    elif calls.are_steps:
        lines, late = [], [*reference.lines]
        attempt.append("expected_inputs = copied(inputs)")
    else:
        (late if reference.needs_outputs else lines).extend(reference.lines)
    if failure.pattern == damage.NEVER_WRITTEN and failure.output is not None and not late:
        attempt.append("[torch.full_like(x, 90) for x in expected]  # Left in freed memory.")
    attempt += [*calls.failing, *late]
    if failure.kind in WITHOUT_RESULTS:
        lines += [*calls.earlier_eager, "", *watch_lines(failure, script, device, timeout)]
        lines += compiling.splitlines()
        attempt += ["torch.cuda.synchronize()"] * (device != "cpu")
        crash = failure.kind == "crash"
        attempt += ["print(outputs)  # The crash may come only when they are read."] * crash
    else:
        attempt += ["defect_is(AssertionError)", *check_lines(failure, calls.storage)]
        attempt += ["defect_is(None)"] * bool(failure.race)
    if failure.race:
        wrong, tries = failure.race
        count = _RACE_MARGIN * tries // wrong
        attempt = _block(
            f"for _ in range({count}):  # {wrong} of {tries} calls were wrong.", attempt
        )
    attempt = [*calls.earlier, *attempt]
    if failure.by_signal and script.reset:
        loop = f"for _ in range({_CRASH_TRIES}):  # A crash can depend on where objects lie."
        attempt = ["kept = []", *_block(loop, attempt + script.reset.splitlines())]
    return "".join(f"{line}\n" for line in (*lines, *attempt, *closing_lines(failure, script)))


def watch_lines(failure: Failure, script: Script, device: str, timeout: float) -> list[str]:
    """Lines that make an exception, or a hang, end the script with status 1."""
    if failure.kind == "timeout":
        return ["import faulthandler", f"faulthandler.dump_traceback_later({timeout:g}, exit=True)"]
    # A kernel's crash arrives as an exception. Any other crash ends the script by itself.
    if failure.kind == "crash" and device == "cpu" and not failure.on_device:
        return []
    refusals, own = (*_DECLINED, *script.refusals), f"{failure.error}\n{failure.message}"
    sought = {"unsupported": refusals, "out-of-memory": _NO_MEMORY}.get(failure.kind)
    signs = sought or [sign for sign in (*_OBSTACLES, *refusals) if sign not in own]
    call = f"defect_is(Exception, {'saying' if sought else 'unless'}=["
    return [*_block(call, [f"{sign!r}," for sign in signs]), "])"]


def closing_lines(failure: Failure, script: Script) -> list[str]:
    """The end of a script whose calls have passed, which counts only if they were compiled."""
    lines = ["faulthandler.cancel_dump_traceback_later()"] * (failure.kind == "timeout")
    symptom = "AssertionError" if failure.kind == "unsupported" else None
    return lines + ["", f"defect_is({symptom})", script.proof] * bool(script.proof)
