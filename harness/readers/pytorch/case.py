"""A user's PyTorch case file (`f`, `make_inputs()` and perhaps `CALLS`) as a Case."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import arguments_over, dtype_name, storage_id
from fusecheck.eager.execute import eager_function, run_source
from fusecheck.eager.trace import is_small, trace
from fusecheck.errors import InvalidCase, UsageError
from fusecheck.ir.case import Call, Case, Input, Node, Operand, Program
from fusecheck.ops.casefile import is_usable_name, validate_case
from fusecheck.oracle.check import EagerOutOfBounds, Trial
from fusecheck.oracle.memory import poisoned_memory
from fusecheck.readers.pytorch.devices import OnDevice
from fusecheck.readers.pytorch.inputs import (
    Inputs,
    described_calls,
    require_describable,
    same_bits,
)
from fusecheck.readers.pytorch.module import PytorchCase, run_module, signature_of, tensors_in
from fusecheck.readers.pytorch.recorder import Recorder, Untraceable
from fusecheck.readers.pytorch.tracer import recorded
from fusecheck.rewrite.resize import index_inputs

__all__ = ["Untraceable", "flat_function", "input_names", "load_pytorch_case", "traced_case"]

_NUMBER_DTYPES = {bool: "bool", int: "int64", float: "float64"}


def load_pytorch_case(text: str, filename: str) -> PytorchCase:
    """Runs the text, its makers and `f`, all on the CPU. Raises UsageError."""
    user = run_module(text, filename, "cpu")
    for call, inputs in enumerate(user.calls):
        with OnDevice("cpu"):
            user.run_eagerly(call, inputs.over(inputs.copied("cpu")))
    return user


def flat_function(user: PytorchCase, device: str) -> Callable[..., tuple[Tensor, ...]]:
    """`f` as written, returning a tuple of its tensor outputs."""
    counts = {len(inputs.given) for inputs in user.calls}
    parameters = ", ".join(input_names(user, max(counts))) if len(counts) == 1 else "*inputs"
    # New code each time, since compilers keep their caches on the code object.
    namespace = run_source(
        f"def as_written({parameters}):\n    return _tensors_in(f({parameters}))\n", device
    )
    namespace.update(f=user.on(device).function, _tensors_in=tensors_in)
    function: Callable[..., tuple[Tensor, ...]] = namespace["as_written"]
    return function


def input_names(user: PytorchCase, count: int) -> list[str]:
    """The names of f's parameters, where a program can use them."""
    parameters = signature_of(user.function).parameters.values()
    own = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    spare = (name for i in itertools.count() if (name := f"x{i}") not in own)
    return [name if is_usable_name(name) else next(spare) for name in (own + [""] * count)[:count]]


def traced_case(user: PytorchCase) -> Case:
    """A case that does in eager, bit for bit, what `f` does. Raises Untraceable."""
    user = user.on("cpu")
    try:
        program = _common_program([_traced(user, inputs) for inputs in user.calls], user.calls)
        indices = index_inputs(program)
        positions = {i for i, parameter in enumerate(program.inputs) if parameter.name in indices}
        case = Case(program, described_calls(user.calls, positions))
        validate_case(case)
        for call in range(len(case.calls)):
            _require_faithful(user, case, call)
    except InvalidCase as error:
        raise Untraceable(f"a case cannot hold one of its ops ({error})") from None
    except UsageError as error:
        raise Untraceable(f"a case cannot hold it ({str(error).rstrip('.')})") from None
    return case


def _traced(user: PytorchCase, inputs: Inputs) -> Program:
    require_describable(inputs)
    names = input_names(user, len(inputs.given))
    # One object for each parameter, even where the maker passed a tensor twice.
    arguments = arguments_over(Call(inputs.places, ()), inputs.copied("cpu"))
    recorder = Recorder(dict(zip(names, arguments, strict=True)))
    try:
        result = recorded(recorder, user.function, arguments)
    except (Untraceable, InvalidCase, torch.OutOfMemoryError):
        raise
    except Exception as error:
        # f has run without the tracer, so this is no mistake of the user's.
        raise Untraceable(f"tracing it raised {type(error).__name__}: {error}") from error
    outputs = tuple(map(recorder.name, tensors_in(result)))
    parameters = tuple(
        Input(name, dtype_name(value.dtype))
        if isinstance(value, Tensor)
        else Input(name, _NUMBER_DTYPES.get(type(value), "float64"), "number")
        for name, value in zip(names, arguments, strict=True)
    )
    return Program(parameters, tuple(recorder.needed_nodes(outputs)), outputs)


def _common_program(programs: list[Program], calls: Sequence[Inputs]) -> Program:
    first = programs[0]
    if any(program.inputs != first.inputs for program in programs):
        raise Untraceable("its calls differ in the number or the dtypes of their inputs")
    # By repr, which tells 1 from 1.0 and True, and takes NaN for itself.
    numbers = {
        tuple(repr(inputs.given[position]) for inputs in calls): parameter.name
        for position, parameter in enumerate(first.inputs)
        if parameter.kind == "number"
    }
    differ = Untraceable("its calls run different ops, or ops that spell out different sizes")

    def common_operand(*seen: Operand) -> Operand:
        texts = tuple(map(repr, seen))
        if texts not in numbers and len(set(texts)) > 1:
            raise differ
        return numbers.get(texts, seen[0])

    def common_node(*seen: Node) -> Node:
        if len({(node.results, node.op, node.attrs, len(node.args)) for node in seen}) > 1:
            raise differ
        return replace(seen[0], args=tuple(map(common_operand, *(node.args for node in seen))))

    if len({(len(program.nodes), program.outputs) for program in programs}) > 1:
        raise differ
    return replace(first, nodes=tuple(map(common_node, *(program.nodes for program in programs))))


def _require_faithful(user: PytorchCase, case: Case, index: int) -> None:
    inputs, program, call = user.calls[index], case.program, case.calls[index]
    theirs, ours = inputs.copied("cpu"), inputs.copied("cpu")
    # Poison, so that a read of uninitialised memory cannot match our zeros.
    with poisoned_memory([], "cpu"):
        theirs += tensors_in(user.run_eagerly(index, inputs.over(theirs)))
    ours += eager_function(program, "cpu")(*arguments_over(call, ours))
    if len(theirs) != len(ours) or not all(map(same_bits, theirs, ours)):
        raise Untraceable("its translation into fusecheck's ops does not give the same bits")
    if _sharing(theirs) != _sharing(ours):
        raise Untraceable("its translation into fusecheck's ops shares memory differently")
    trace(program, call)
    if is_small(call):
        # The oracle's rules were written for the operands that the generator gives each op.
        try:
            Trial(case, index, "cpu", aliasing=True)
        except (EagerOutOfBounds, RuntimeError, TypeError, AttributeError, IndexError) as error:
            raise Untraceable("fusecheck's error bounds do not cover one of its ops") from error


def _sharing(tensors: list[Any]) -> list[int]:
    storages = [storage_id(tensor) for tensor in tensors]
    return [storages.index(storage) for storage in storages]
