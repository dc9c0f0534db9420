"""A recorded definition and one call, as a program that computes in eager what nvFuser should."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from fusecheck.eager.arguments import arguments_over, storage_contents, storage_id
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Call, Input, Node, Program, View, make_node
from fusecheck.readers.nvfuser.builder import (
    COMPLEX,
    Builder,
    Scalar,
    Tensor,
    Value,
    as_value,
    category,
    number_as,
    tensor_dtype,
)
from fusecheck.readers.nvfuser.declarations import declaration
from fusecheck.readers.nvfuser.pointwise import POINTWISE_ARITY, pointwise
from fusecheck.readers.nvfuser.ranges import defined_call
from fusecheck.readers.nvfuser.signatures import TRANSLATORS
from fusecheck.readers.nvfuser.steps import Handle, Step, Unreadable


@dataclass(frozen=True)
class Translation:
    program: Program
    call: Call
    # On the meta device.
    outputs: list[torch.Tensor]
    caveats: tuple[str, ...]


def translate(steps: Sequence[Step], call: Call) -> Translation:
    """The program for one call of a definition. Raises Unreadable with the line at fault."""
    declared = sum(step.is_input for step in steps)
    if declared != len(call.args):
        raise Unreadable(
            f"the definition has {declared} inputs and is given {len(call.args)}. "
            "Give one for each define_tensor and each define_scalar without a value."
        )
    translator = _Translator(call)
    for step in steps:
        try:
            translator.add(step)
        except Unreadable as error:
            raise Unreadable(f"{step.op}: {error}", step.line) from None
        except InvalidCase as error:
            raise Unreadable(
                f"{step.op} does not fit its operands ({error}). Check their sizes and dtypes.",
                step.line,
            ) from None
        except Exception:
            # As torch and the translators raise for a scalar in place of a tensor.
            raise Unreadable(
                f"{step.op} has an argument of the wrong kind. Check the arguments.", step.line
            ) from None
    return translator.finished()


class _Translator:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._given = arguments_over(call, [storage_contents(s, "meta") for s in call.storages])
        self._builder = Builder()
        self._values: dict[Handle, Value] = {}
        self._inputs: dict[Handle, Input] = {}
        self._outputs: list[Handle] = []
        self._writes: dict[Handle, Tensor] = {}

    def add(self, step: Step) -> None:
        if step.op == "add_output":
            self._add_output(*step.operands)
            return
        operands = self._resolved(list(step.operands))
        keywords = {key: self._resolved(value) for key, value in step.keywords.items()}
        result: Any
        if step.is_input:
            result = self._input(step)
        elif step.op == "define_scalar":
            dtype = keywords["dtype"].torch_name
            result = Scalar(number_as(operands[0], dtype), dtype)
        elif step.op in POINTWISE_ARITY:
            result = pointwise(self._builder, step.op, operands)
        else:
            result = TRANSLATORS[step.op](self._builder, *operands, **keywords)
        results = result if isinstance(result, tuple) else (result,)
        self._values.update(zip(step.results, results, strict=True))

    def finished(self) -> Translation:
        if not self._outputs and not self._writes:
            raise Unreadable("the definition has no output. Add fd.add_output(...).")
        written = {storage_id(self._tensor(target).meta) for target in self._writes}

        def before_writes(tensor: Tensor) -> Tensor:
            at_risk = storage_id(tensor.meta) in written
            return self._builder.emit("clone", tensor) if at_risk else tensor

        outputs = [
            self._tensor(h) if h in self._inputs else before_writes(self._tensor(h))
            for h in self._outputs
        ]
        writes = [
            make_node("", "copy_", self._tensor(target).name, before_writes(value).name)
            for target, value in self._writes.items()
        ]
        names = tuple(output.name for output in outputs)
        nodes = _needed([*self._builder.nodes, *writes], names)
        program = Program(tuple(self._inputs.values()), nodes, names)
        call = defined_call(program, self._call, self._builder.tensors)
        caveats = [
            self._builder.caveats[r] for n in nodes for r in n.results if r in self._builder.caveats
        ]
        if call != self._call:
            caveats.append("Inputs used as indices, divisors or shifts were given valid values.")
        return Translation(program, call, [output.meta for output in outputs], tuple(caveats))

    def _resolved(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._resolved(item) for item in argument]
        if isinstance(argument, Handle) and argument not in self._values:
            raise Unreadable("an operand belongs to another definition. Define it in this one.")
        return self._values[argument] if isinstance(argument, Handle) else argument

    def _tensor(self, handle: Handle) -> Tensor:
        value = self._resolved(handle)
        if not isinstance(value, Tensor):
            raise Unreadable("nvFuser returns and writes only tensors. Use fd.ops.full.")
        return value

    def _input(self, step: Step) -> Value:
        position, handle = len(self._inputs), step.results[0]
        given, name = self._given[position], f"x{position}"
        is_tensor = isinstance(self._call.args[position], View)
        if is_tensor != (step.op == "define_tensor"):
            kinds = ("a number", "a tensor")
            raise Unreadable(
                f"input {position} is {kinds[is_tensor]}. Give {kinds[not is_tensor]}."
            )
        if not is_tensor:
            dtype = step.keywords["dtype"].torch_name
            if category(dtype) == COMPLEX:
                raise Unreadable("a complex scalar input cannot be read. Give it a value.")
            given = number_as(given, dtype)
            args = (*self._call.args[:position], given, *self._call.args[position + 1 :])
            self._call = replace(self._call, args=args)
            self._inputs[handle] = Input(name, as_value(given).dtype, "number")
            return Scalar(given, dtype, name)
        tensor = self._builder.add_input(name, given)
        dtype, shape = tensor_dtype(step.keywords["dtype"]), declaration(step.keywords).shape
        fits = len(shape) == tensor.rank and all(
            size in (-1, actual) for size, actual in zip(shape, tensor.shape, strict=True)
        )
        if not fits or dtype != tensor.dtype:
            raise Unreadable(
                f"input {position} is declared {dtype} {shape} and given as {tensor.dtype} "
                f"{list(tensor.shape)}. Make them agree."
            )
        kind: Any = "cpu_scalar" if step.keywords["is_cpu"] else "tensor"
        self._inputs[handle] = Input(name, dtype, kind)
        return tensor

    def _add_output(self, output: Handle, alias: Handle | None = None) -> None:
        value = self._tensor(output)
        if alias is None:
            self._outputs.append(output)
            return
        target = self._tensor(alias)
        if alias not in self._inputs:
            raise Unreadable(
                "the alias is not an input, and nvFuser can write only to those. "
                "Write to the input that it was computed from."
            )
        if (value.dtype, value.shape) != (target.dtype, target.shape):
            raise Unreadable(
                f"{value.dtype} {list(value.shape)} is written to {target.dtype} "
                f"{list(target.shape)}, which has no defined result. Cast and reshape it first."
            )
        self._writes[alias] = value


def _needed(nodes: Sequence[Node], outputs: Sequence[str]) -> tuple[Node, ...]:
    """The nodes that an output or a write needs. nvFuser never computes the others."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if node.written or not needed.isdisjoint(node.results):
            kept.append(node)
            needed.update(node.reads)
    return tuple(reversed(kept))
