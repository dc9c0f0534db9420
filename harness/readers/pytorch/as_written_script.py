"""A standalone script that shows a failure of a user's function as they wrote it."""

import ast
import math
import re
import textwrap

from fusecheck.ir.verdict import Failure
from fusecheck.oracle.compare import OVERRUN, OVERRUN_CHECK, SHARES_SOURCE
from fusecheck.oracle.memory import GUARD_BYTE, GUARD_BYTES
from fusecheck.readers.pytorch.as_written_module import global_names, hidden_builtins, module_source
from fusecheck.readers.pytorch.module import SEED

# A script cannot know the limit that the run had, and a hang outlasts any.
TIMEOUT_SECONDS = 300

_NUMBER = re.compile(r"-?(?:inf|nan|[\d.]+(?:e[-+]\d+)?)")

# The check compiles f in this form too, and a backend may count on the tuple.
_FLAT_FUNCTION = """\
def tensors_in(result):
    if isinstance(result, (tuple, list, dict)):
        items = result.values() if isinstance(result, dict) else result
        return [tensor for item in items for tensor in tensors_in(item)]
    return [result] if isinstance(result, torch.Tensor) else []

def f(*inputs):
    return tuple(tensors_in(as_written(*inputs)))
"""

_RUN = '''\
def run_on_fresh_inputs(function, maker):
    """The outputs, and each whole input storage afterwards."""
    torch.manual_seed({seed})
    made = maker()
    inputs = list(made) if isinstance(made, (tuple, list)) else [made]
    storages, moved = {{}}, {{}}
    for x in tensors_in(inputs):
        key = x.untyped_storage()._cdata
        if key not in storages:
            flat = x.detach().new_empty(0).set_(x.untyped_storage())
            storages[key] = {copy}
        view = storages[key].view(x.dtype).as_strided(x.shape, x.stride(), x.storage_offset())
        view = view.conj() if x.is_conj() else view
        moved[id(x)] = view.detach().requires_grad_() if x.requires_grad else view
    outputs = function(*(moved.get(id(x), x) for x in inputs))
    return tensors_in(outputs), list(storages.values())
'''

_GUARDED = f"""\
guards = []

def with_guards(flat):
    guard = flat.new_full([{GUARD_BYTES}], {GUARD_BYTE}, dtype=torch.uint8)
    padded = torch.cat([guard, flat.view(torch.uint8), guard])
    guards.extend([padded[:{GUARD_BYTES}], padded[-{GUARD_BYTES}:]])
    inner = padded.untyped_storage()[{GUARD_BYTES} : len(padded) - {GUARD_BYTES}]
    return flat.new_empty(0).set_(inner)
"""


def as_written_repro(text: str, compile_source: str, device: str, failure: Failure) -> str:
    """`compile_source` defines `compiled`, given `f`. The script exits 0 once the bug is fixed."""
    guarded = failure.pattern == "written outside the storage"
    copy = f'with_guards(flat.to("{device}"))' if guarded else f'flat.to("{device}", copy=True)'
    module = module_source(text, device)
    listed = "CALLS" in global_names(module) or failure.call > 0
    parts = [
        f'import torch\n\ndevice = "{device}"',
        _FLAT_FUNCTION,
        "# " + "\n# ".join(failure.message.splitlines() or [failure.kind]) + "\n" + compile_source,
        *([_GUARDED] if guarded else []),
        _RUN.format(seed=SEED, copy=copy),
        "\n".join([*_calls(listed, device, failure), *_checks(failure), 'print("no failure")']),
    ]
    driver = "\n\n".join(part.strip("\n") for part in parts)
    return module.strip("\n") + "\n\n\n" + _enclosed(driver, module)


def _enclosed(driver: str, module: str) -> str:
    """In a function, so that it neither rebinds the user's globals nor is misled by them."""
    used = {node.id for node in ast.walk(ast.parse(driver)) if isinstance(node, ast.Name)}
    if hidden := sorted(used & hidden_builtins(module)):
        driver = f"from builtins import {', '.join(hidden)}\n{driver}"
    name = "fusecheck_repro"
    while name in module:
        name += "_"
    return f"def {name}(as_written):\n{textwrap.indent(driver, '    ')}\n\n\n{name}(f)\n"


def _calls(listed: bool, device: str, failure: Failure) -> list[str]:
    """`listed` says that the user's file defines CALLS."""
    maker = f"CALLS[{failure.call}]" if listed else "make_inputs"
    lines = []
    if failure.kind == "timeout":
        lines += ["import faulthandler", ""]
        lines += [f"faulthandler.dump_traceback_later({TIMEOUT_SECONDS}, exit=True)"]
    # A dead process does not say which call it had reached.
    if listed and failure.kind in ("crash", "timeout"):
        lines += ["for maker in CALLS:", "    run_on_fresh_inputs(compiled, maker)"]
    else:
        if failure.call:
            lines += [f"for earlier in CALLS[:{failure.call}]:"]
            lines += ["    run_on_fresh_inputs(compiled, earlier)"]
        lines += [f"outputs, storages = run_on_fresh_inputs(compiled, {maker})"]
    if device != "cpu":
        lines += ["torch.cuda.synchronize()"]
    if failure.kind not in ("error", "crash", "timeout"):
        lines += [f"eager_outputs, eager_storages = run_on_fresh_inputs(f, {maker})"]
    return lines


def _checks(failure: Failure) -> list[str]:
    if failure.kind in ("error", "crash", "timeout"):
        return []
    if failure.pattern == "written outside the storage":
        return [f'assert (torch.cat(guards) == {GUARD_BYTE}).all(), "written outside the storage"']
    if failure.kind == "mutation":
        lines = [f"got, expected = storages[{failure.storage}], eager_storages[{failure.storage}]"]
        return lines + _value_checks(failure)
    lines = ['assert len(outputs) == len(eager_outputs), "the number of outputs differs"']
    if failure.output is None:
        return lines
    lines += [f"got, expected = outputs[{failure.output}], eager_outputs[{failure.output}]"]
    if failure.kind == "value":
        return lines + _value_checks(failure)
    if failure.kind == "aliasing":
        return lines + _aliasing_checks(failure)
    if failure.pattern == OVERRUN:
        return [*lines, *OVERRUN_CHECK]
    field = failure.kind
    message = f'f"{{got.{field}}}, where eager gives {{expected.{field}}}"'
    return [*lines, f"assert got.{field} == expected.{field}, {message}"]


def _value_checks(failure: Failure) -> list[str]:
    def close(subscript: str, tolerance: float) -> str:
        pair = f"got{subscript}, expected{subscript}"
        return f"torch.testing.assert_close({pair}, rtol=0, atol={tolerance:.3g}, equal_nan=True)"

    if failure.tolerance is not None or not failure.elements:
        return [close("", failure.tolerance or 0)]
    # No one tolerance suits the whole tensor, so each wrong element gets its own.
    lines = []
    for element in failure.elements:
        width = 0.0 if element.low == element.high else _width(element.low, element.high)
        lines.append(close(f"[{', '.join(map(str, element.index)) or '()'}]", width))
    return lines


def _width(low: str, high: str) -> float:
    """The ends are source text: a plain number, or complex(real, imag) of such."""
    ends = [complex(*map(float, _NUMBER.findall(end))) for end in (low, high)]
    width = abs(ends[1] - ends[0])
    return width if math.isfinite(width) else 0.0


def _aliasing_checks(failure: Failure) -> list[str]:
    if failure.storage is None:
        others = f"outputs[:{failure.output}]", f"eager_outputs[:{failure.output}]"
        test = "all(eager or not shared for shared, eager in zip(ours, eagers))"
    else:
        others, test = ("storages", "eager_storages"), "ours == eagers"
    return [
        "",
        *SHARES_SOURCE,
        "",
        f"ours = [shares(got, other) for other in {others[0]}]",
        f"eagers = [shares(expected, other) for other in {others[1]}]",
        f'assert {test}, f"shared memory: {{ours}}, where eager gives {{eagers}}"',
    ]
