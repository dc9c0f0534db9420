"""A defect's repro script: the kernel's file, the code that called it, the input, one check."""

import ast
import base64
import inspect
import zlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy
import torch
from torch import Tensor

from fusecheck.check.kernel import calls, loading, watchdog
from fusecheck.check.kernel.calls import Given, raw
from fusecheck.check.kernel.judge import Judge
from fusecheck.check.kernel.shrink import Defect
from fusecheck.check.kernel.trial import Plan
from fusecheck.ops.source import literal_source
from fusecheck.report.repro import opening
from fusecheck.report.repro_checks import value_check
from fusecheck.report.text import string_literal

_LITERAL_ELEMENTS = 96
# Enough for most races to show.
_CALLS = 20
_UNPACKED = """\
def unpacked(text, dtype, shape):
    import base64, zlib

    data = bytearray(zlib.decompress(base64.b64decode(text)))
    return torch.frombuffer(data, dtype=dtype).view(shape)
"""
_FACTS = """\
def facts(results):
    return {
        label: (x.dtype, list(x.shape), x.requires_grad, x.layout, x.is_meta)
        if torch.is_tensor(x)
        else type(x)
        for label, x in results.items()
        if label.startswith(LABEL)
    }
"""


def repro_source(
    judge: Judge,
    plan: Plan,
    defect: Defect,
    text: str,
    path: str,
    limit: float,
    environment: Mapping[str, str],
) -> str:
    subject, failure = judge.subject, defect.failure
    call = judge.inputs.call(plan, defect.trial)
    device = judge.reference_device(plan, defect.trial)
    made = (
        "(), made"
        if subject.kwargs
        else "tuple(made) if isinstance(made, tuple | list) else (made,), {}"
    )
    lines = [
        f"names = run_source(SOURCE, {path!a})",
        f"kernel, reference = functions_of(names, {subject.device!a})",
        "made = example_of(names)",
        f"example = {made}",
        f"call = Call(example, LEAVES, {call.gradient_layout!a}{', EARLIER' * bool(call.earlier)})",
        f"inputs = tracking(call, dense_inputs(call, {device!a}))",
        "expected = results_of(reference, call, inputs)",
    ]
    body = ["results, damage = run_kernel(kernel, call, number)"]
    if failure.kind == "timeout":
        body = [f"with hanging_after({limit:.3g}):", f"    {body[0]}"]
    elif failure.kind == "crash":
        lines.append('defect_is(Exception, saying=["CUDA"])')
    else:
        body += ["defect_is(AssertionError)", *_check(defect), "defect_is(None)"]
    lines += [f"for number in range({_CALLS}):"]
    lines += [f"    {line}" for line in body]
    data = [_leaves("LEAVES", call.leaves)] + [_leaves("EARLIER", call.earlier or {})] * bool(
        call.earlier
    )
    is_fact = failure.kind not in ("timeout", "crash", "mutation") and not failure.wrong
    parts = [
        opening(failure, environment),
        f"# The file that was checked.\nSOURCE = {string_literal(text, chr(10))}\n",
        *_quoted(loading, calls, *[watchdog] * (failure.kind == "timeout")),
        _UNPACKED * any("unpacked(" in each for each in data),
        _FACTS.replace("LABEL", ascii(failure.value or "output")) * is_fact,
        "# What takes the place of the example's arguments, by position.\n" + "".join(data),
        "".join(f"{line}\n" for line in lines),
    ]
    return "\n\n".join(filter(None, parts))


def _check(defect: Defect) -> list[str]:
    failure = defect.failure
    if failure.wrong:
        got, want = (
            f"{name}[{failure.value!a}].detach().cpu()" for name in ("results", "expected")
        )
        return value_check(got, want, failure)
    if failure.kind == "mutation":
        return ["assert not damage, damage"]
    return ['assert facts(results) == facts(expected), f"{facts(results)}, not {facts(expected)}"']


def _quoted(*modules: ModuleType) -> list[str]:
    """The imports and the bodies of the modules that call a kernel, joined into one."""
    imports, bodies = set(), []
    for module in modules:
        source = inspect.getsource(module)
        found = [n for n in ast.parse(source).body if isinstance(n, ast.Import | ast.ImportFrom)]
        imports |= set(map(ast.unparse, found))
        bodies.append("\n".join(source.split("\n")[found[-1].end_lineno :]).lstrip("\n"))
    ordered = sorted(imports, key=lambda line: (line.startswith("from"), line))
    return ["".join(f"{line}\n" for line in ordered), *bodies]


def _leaves(name: str, leaves: dict[int, Any]) -> str:
    lines = [f"{name} = {{"]
    for place, x in leaves.items():
        if isinstance(x, Given):
            where = f"strides={x.strides}, offset={x.offset}, device={x.device!a}"
            where += ", requires_grad=True" * x.requires_grad
            parts = "".join(
                f"        {part},\n" for part in (ascii(x.name), _tensor(x.values), where)
            )
            x = f"Given(\n{parts}    )"
        lines.append(f"    {place}: {x},")
    return "\n".join([*lines, "}\n"])


def _tensor(x: Tensor) -> str:
    if x.numel() <= _LITERAL_ELEMENTS:
        return f"torch.tensor([{elements_source(x)}], dtype={x.dtype}).view({list(x.shape)})"
    text = base64.b64encode(zlib.compress(raw(x).numpy().tobytes())).decode()
    return f"unpacked({text!a}, {x.dtype}, {list(x.shape)})"


def elements_source(x: Tensor) -> str:
    items = x.flatten().tolist()
    if x.is_floating_point() and x.dtype != torch.float64:
        # The fewest digits that give this float32 back.
        items = [float(str(numpy.float32(item))) for item in items]
    return ", ".join(map(literal_source, items))
