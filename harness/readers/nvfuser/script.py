"""Reading an nvFuser repro script into a case. It needs neither a GPU nor nvFuser."""

import ast
import contextlib
import inspect
import io
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

from fusecheck.backends.nvfuser.declaration import ORDINARY_STRIDE_0
from fusecheck.errors import UsageError
from fusecheck.ir.case import Call, Case, Options, View
from fusecheck.ir.layout import expanded_axes
from fusecheck.ops.validation import validate_case
from fusecheck.readers.nvfuser.calls import given_call, invented_calls, lost_data_notes
from fusecheck.readers.nvfuser.declarations import declaration
from fusecheck.readers.nvfuser.recording import (
    Recording,
    UnknownOp,
    is_readable_op,
    recording_modules,
)
from fusecheck.readers.nvfuser.steps import Step, Unreadable, definition_source
from fusecheck.readers.nvfuser.tensors import ScriptTensors
from fusecheck.readers.nvfuser.text import is_nvfuser_script, script_source
from fusecheck.readers.nvfuser.translation import Translation, translate
from fusecheck.readers.tracebacks import headline_of, place_of

__all__ = ["NvfuserScript", "is_nvfuser_script", "read_nvfuser_script"]

# The one option of execute() that a case can hold.
_ENABLE = "_enable_options"


@dataclass(frozen=True)
class NvfuserScript:
    # The eager reference. Its inputs and outputs are the fusion's, in order.
    case: Case
    # The definition as written, as nvfuser_direct source that defines nvfuser_fusion_id0.
    definition: str
    # Where the case departs from the script, as sentences for the user.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Execution:
    steps: list[Step]
    translation: Translation
    enable: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def read_nvfuser_script(text: str, filename: str) -> NvfuserScript:
    """Runs the script against stand-ins for nvFuser. Raises UsageError if it cannot be read."""
    source = script_source(text, filename)
    reader = _Reader(filename)
    try:
        reader.run(source)
    except UnknownOp as error:
        unknown = sorted({str(error), *(op for op in _named_ops(source) if not is_readable_op(op))})
        raise UsageError(
            f"{place_of(error, filename)}: these ops have no eager reference and cannot be read: "
            f"{', '.join(unknown)}. Replace their results with inputs."
        ) from None
    except Unreadable as error:
        place = f"{filename}, line {error.line}" if error.line else place_of(error, filename)
        raise UsageError(f"{place}: {error}") from None
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"{place_of(error, filename)}: the script raised {headline_of(error)}. Mend "
            "the line, or remove it if it neither defines the fusion nor makes its inputs."
        ) from None
    script = _assembled(reader.executions)
    try:
        validate_case(script.case)
    except UsageError as error:
        raise UsageError(f"{filename}: {error} Make the script smaller.") from None
    return script


class _Reader:
    def __init__(self, filename: str) -> None:
        self.executions: list[_Execution] = []
        self._tensors = ScriptTensors()
        self._recording = Recording(filename, self._execute, self._tensors.is_on_cpu)

    def run(self, source: str) -> None:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            mock.patch("torch.testing.assert_close"),
            mock.patch("torch.cuda.synchronize"),
            recording_modules(self._recording) as names,
            torch.random.fork_rng(devices=[]),
            self._tensors,
        ):
            torch.default_generator.manual_seed(0)
            namespace = {"__name__": "__main__", "torch": torch, **names}
            exec(compile(source, self._recording.filename, "exec", dont_inherit=True), namespace)
            if not self._recording.definitions:
                with names["FusionDefinition"]() as fd:
                    _defining_function(namespace)(fd)
        if self.executions:
            return
        steps = self._recording.definitions[-1]
        if isinstance(namespace.get("inputs"), list | tuple):
            self._execute(steps, namespace["inputs"], {})
        else:
            self._execute_with_invented_inputs(steps)

    def _execute(
        self, steps: list[Step], inputs: Sequence[Any], options: dict[str, Any]
    ) -> list[torch.Tensor]:
        with torch._C.DisableTorchFunction():
            translation = translate(steps, given_call(inputs, self._tensors))
            notes = (*lost_data_notes(inputs, self._tensors), *_ignored_option_notes(options))
        enable = tuple(options.get(_ENABLE) or ())
        self.executions.append(_Execution(steps, translation, enable, notes))
        return translation.outputs

    def _execute_with_invented_inputs(self, steps: list[Step]) -> None:
        errors = []
        for call in invented_calls(steps):
            notes = ("The script gives no inputs, so they were made up.",) * bool(call.args)
            try:
                self.executions.append(_Execution(steps, translate(steps, call), notes=notes))
                return
            except Unreadable as error:
                errors.append(error)
        furthest = max(errors, key=lambda error: error.line or 0)
        declared = (declaration(s.keywords) for s in steps if s.op == "define_tensor")
        if not any(-1 in tensor.shape for tensor in declared):
            raise furthest
        raise Unreadable(
            f"{furthest} The script gives no `inputs = [...]`, so sizes were guessed.",
            furthest.line,
        )


def _ignored_option_notes(options: dict[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        is_off = value is None or value is False or (isinstance(value, list | tuple) and not value)
        if name != _ENABLE and not is_off:
            yield f"The execute option {name} is ignored, so a failure that needs it will not show."


def _named_ops(source: str) -> Iterator[str]:
    """Every fd.ops name in the text, since a run stops at the first unknown one."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(ast.Attribute(ast.Name(owner), "ops"), op) if owner != "torch":
                yield op


def _defining_function(namespace: dict[str, Any]) -> Any:
    for value in reversed(namespace.values()):
        if inspect.isfunction(value) and list(inspect.signature(value).parameters) == ["fd"]:
            return value
    raise Unreadable(
        "the script defines no fusion. Add `with FusionDefinition() as fd:` and build one there."
    )


def _assembled(executions: list[_Execution]) -> NvfuserScript:
    """The case of the last call, which is the one that fails, with all calls that fit it."""
    last = executions[-1]
    program, definition = last.translation.program, definition_source(last.steps)
    kept = [
        execution
        for execution in executions
        if repr(execution.translation.program) == repr(program)
        and definition_source(execution.steps) == definition
    ]
    calls = tuple(execution.translation.call for execution in kept)
    notes = [note for execution in kept for note in execution.notes]
    if any(execution.enable != last.enable for execution in kept):
        notes.append(f"Every call runs with the {_ENABLE} of the last one.")
    if left_out := len(executions) - len(calls):
        notes.append(
            f"{left_out} of the script's {len(executions)} calls were left out, since they need "
            "another program than the last one does."
        )
    case = Case(program, calls, _options(last, calls))
    return NvfuserScript(
        case, definition, tuple(dict.fromkeys((*notes, *last.translation.caveats)))
    )


def _options(execution: _Execution, calls: Sequence[Call]) -> Options:
    inputs = [step for step in execution.steps if step.is_input]
    tensors = [
        (declaration(step.keywords), arg.layout)
        for call in calls
        for step, arg in zip(inputs, call.args, strict=True)
        if isinstance(arg, View)
    ]
    ordinary = any(
        declared.contiguity[axis] is not None
        for declared, layout in tensors
        for axis in expanded_axes(layout)
    )
    return Options(
        symbolic_sizes=any(-1 in declared.shape for declared, _ in tensors),
        switches=(ORDINARY_STRIDE_0,) * ordinary + execution.enable,
    )
