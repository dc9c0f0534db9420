"""The reference run: eager, op by op, carrying bounds beside every value."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import arguments_over, dtype_name, layout_of, storage_id, view_of
from fusecheck.eager.aten import tensors_of
from fusecheck.eager.execute import node_values, op_function, operands_of, run_node
from fusecheck.eager.trace import TensorInfo
from fusecheck.eager.tracing.parts import traced_parts
from fusecheck.eager.tracing.recorder import has_bounded_dtypes
from fusecheck.eager.unroll import Unrolling
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Call, Node, Number, Program, View, make_node
from fusecheck.ir.layout import may_self_overlap
from fusecheck.ops import OPS
from fusecheck.oracle.bounds.estimated import estimated_results
from fusecheck.oracle.bounds.interval import Interval, outside, point
from fusecheck.oracle.bounds.rounding import converted, epsilon, loosened, widened
from fusecheck.oracle.bounds.rules import RULES
from fusecheck.oracle.bounds.shadow import Shadow
from fusecheck.oracle.bounds.slabs import slabs
from fusecheck.oracle.bounds.step import Step
from fusecheck.rewrite.decompose import parts


@dataclass(frozen=True)
class Expected:
    eager: Tensor
    # None where only eager's own value is right.
    bounds: Interval | None = None


@dataclass(frozen=True)
class Reference:
    outputs: list[Expected]
    # Each input storage after the call, and which of its elements the program writes, if any.
    storages: list[Expected]
    written: list[Tensor | None]


def run_reference(program: Program, call: Call, storages: list[Tensor], device: str) -> Reference:
    """What a call must give. `storages` are left as they are. Raises InvalidCase."""
    if program.writes:
        storages = [storage.clone() for storage in storages]
    return ReferenceRun(program, call, storages, device).finish()


class ReferenceRun:
    """The values of a program as it runs, each with its bounds."""

    def __init__(self, program: Program, call: Call, storages: list[Tensor], device: str) -> None:
        self._program, self._storages, self._device = program, storages, device
        self._inputs = [Shadow(storage.dtype) for storage in storages]
        self._written: list[Tensor | None] = [None] * len(storages)
        names = program.input_names
        self._values = dict(zip(names, arguments_over(call, storages), strict=True))
        self._shadows = {
            name: self._inputs[arg.storage]
            for name, arg in zip(names, call.args, strict=True)
            if isinstance(arg, View)
        }

    def finish(self) -> Reference:
        program = self._program
        last_use = {name: i for i, node in enumerate(program.nodes) for name in node.reads}
        for position, node in enumerate(program.nodes):
            self.step(node)
            for name in set(node.reads):
                if last_use[name] == position and name not in program.outputs:
                    del self._values[name]
                    self._shadows.pop(name, None)
        return Reference(
            list(map(self.expected, program.outputs)),
            list(map(_expected, self._storages, self._inputs)),
            self._written,
        )

    def step(self, node: Node) -> None:
        for position in OPS[node.op].sizing:
            self._require_known(str(node.args[position]))
        if node.bodies:
            self._define_region(node)
        elif OPS[node.op].generic:
            self._define_by_parts(node)
        else:
            self._step_part(node)

    def _require_known(self, name: str) -> None:
        bounds = self._bounds_of(name)
        # Of a float, it matters only whether it is zero.
        may_vanish = bounds.lo.is_floating_point() and bounds.inexact() & bounds.unsure_of_sign()
        if (bounds.unknown() | may_vanish).any():
            raise InvalidCase("rounding may decide a branch or a size")

    def _define_region(self, node: Node) -> None:
        before, names = set(self._values), self._program.fresh_names("r")
        results = Unrolling(self._values, self.step, names, self._require_known).region(node)
        for own, name in zip(node.results, results, strict=True):
            self._values[own], self._shadows[own] = self._values[name], self._shadows[name]
        for name in self._values.keys() - before.union(node.results):
            del self._values[name], self._shadows[name]

    def _step_part(self, node: Node) -> None:
        op = OPS[node.op]
        if op.decomposition and (node.written or self._has_rule(node)):
            self._define_composite(node)
        elif op.generic or op.decomposition:
            self._define_estimated(node)
        elif node.written:
            self._write(node)
        else:
            self._define(node)

    def _has_rule(self, node: Node) -> bool:
        return has_bounded_dtypes(node.op, operands_of(node, self._values))

    def expected(self, name: str) -> Expected:
        return _expected(self._values[name], self._shadows[name])

    def assume(self, name: str, value: Tensor) -> None:
        """Add a value that is known exactly, as an input is."""
        self._values[name], self._shadows[name] = value, Shadow(value.dtype)

    def _define_by_parts(self, node: Node) -> None:
        """A generic node has the bounds of the ops that it comes down to."""
        operands, names = operands_of(node, self._values), self._program.fresh_names("part")
        steps = traced_parts(node, operands, names, device=self._device)
        if [step.op for step in steps] == [node.op]:
            self._define_estimated(node)
            return
        own = {} if node.written else node_values(node, operands, self._device)
        for step in steps:
            self._step_part(step)
        for name in {name for step in steps for name in step.results}.difference(node.results):
            del self._values[name], self._shadows[name]
        if not all(self._takes_bounds(name, value, operands) for name, value in own.items()):
            # Our ops say something else than this call does.
            self._define_estimated(node)

    def _takes_bounds(self, name: str, value: Tensor, operands: list[Any]) -> bool:
        """Give the call's own result the bounds of its parts' result, if it lies within them."""
        part, held = self._values[name], {*map(storage_id, tensors_of(operands))}
        if (part.shape, part.dtype) != (value.shape, value.dtype):
            return False
        if held & {storage_id(part), storage_id(value)}:
            return (storage_id(part), layout_of(part)) == (storage_id(value), layout_of(value))
        bounds = self._bounds_of(name)
        if outside(value, bounds).any():
            return False
        if layout_of(part) != layout_of(value) and not may_self_overlap(layout_of(value)):
            self.assume(name, value)
            self._shadows[name].write(value, bounds, fresh=True)
        return True

    def _define_estimated(self, node: Node) -> None:
        operands = operands_of(node, self._values)
        apply = partial(node_values, node, device=self._device)
        results = apply(operands)
        shadows = {
            storage_id(self._values[name]): self._shadows[name]
            for name in node.reads
            if name in self._shadows
        }
        fresh = {name: x for name, x in results.items() if storage_id(x) not in shadows}
        if fresh:
            bounds = self._operand_bounds(node, operands, results[node.target].device)
            for name, interval in estimated_results(apply, operands, bounds, fresh).items():
                shadow = shadows[storage_id(fresh[name])] = Shadow(fresh[name].dtype)
                shadow.write(fresh[name], interval, fresh=True)
        self._values |= results
        self._shadows |= {name: shadows[storage_id(x)] for name, x in results.items()}

    def _define(self, node: Node) -> None:
        operands = operands_of(node, self._values)
        result = self._values[node.target] = run_node(node, operands, self._device)
        first = operands[0] if operands else None
        if isinstance(first, Tensor) and storage_id(first) == storage_id(result):
            self._shadows[node.target] = self._shadows[node.reads[0]]
        else:
            shadow = self._shadows[node.target] = Shadow(result.dtype)
            for some, part in slabs(node, operands, result):
                shadow.write(part, self._bound(node, some, part), fresh=True)

    def _define_composite(self, node: Node) -> None:
        """Take values from the op itself and bounds from its parts, so that eager checks those."""
        operands, names = operands_of(node, self._values), self._program.fresh_names("d")
        copies = self._operand_copies(node, names)
        values = node_values(node, operands, self._device)
        results = {name: values[name] for name in node.results}
        shadows = {name: Shadow(result.dtype) for name, result in results.items()}
        infos = {
            name: TensorInfo(layout_of(value), dtype_name(value.dtype), name)
            for name in node.reads
            if isinstance(value := self._values[name], Tensor)
        }
        is_idle = results and not any(result.numel() for result in results.values())
        steps = () if is_idle else parts(node, infos, names)
        for step in steps:
            if step.written:
                self._store(step.target, self._bounds_of(step.reads[1]))
            else:
                self._define(step.reading(lambda name: copies.get(name, name)))
                if step.target in results:
                    name, dtype = step.target, results[step.target].dtype
                    bounds = self._bounds_of(name)
                    if self._values[name].dtype != dtype:
                        # The op keeps an operand's narrower dtype, and so rounds its terms to it.
                        bounds = converted(widened(bounds, epsilon(dtype) / 2), dtype)
                    shadows[name].write(results[name], bounds, fresh=True)
        for name in (*copies.values(), *(name for step in steps for name in step.results)):
            del self._values[name], self._shadows[name]
        self._values |= results
        self._shadows |= shadows

    def _operand_copies(self, node: Node, names: Iterator[str]) -> dict[str, str]:
        """Add what a composite's parts read in place of operands that it loosens or overwrites."""
        ulps, copies = OPS[node.op].operand_ulps, {}
        for name in dict.fromkeys(node.reads):
            value = self._values[name]
            is_loose = ulps and isinstance(value, Tensor) and value.is_floating_point()
            if is_loose or name in node.written:
                bounds = self._bounds_of(name)
                bounds = loosened(bounds, ulps, value.dtype) if is_loose else bounds
                copy = copies[name] = next(names)
                self.assume(copy, value.clone())
                self._shadows[copy].write(self._values[copy], bounds, fresh=True)
        return copies

    def _bounds_of(self, name: str) -> Interval:
        return self._shadows[name].read(self._values[name])

    def _write(self, node: Node) -> None:
        operands = operands_of(node, self._values)
        target = operands[0]
        functional = make_node("result", OPS[node.op].functional, *node.args, **node.keywords)
        result = run_node(functional, operands, self._device)
        bounds = self._bound(functional, operands, result)
        if result.dtype != target.dtype:
            bounds = converted(bounds, target.dtype)
        # Exact bounds may be the operand itself, which the write is about to change.
        bounds = bounds.map(Tensor.clone)
        run_node(node, operands, self._device)
        self._store(node.target, bounds)

    def _store(self, name: str, bounds: Interval) -> None:
        """Call after eager has written the tensor."""
        target, shadow = self._values[name], self._shadows[name]
        shadow.write(target, bounds)
        if shadow in self._inputs:
            self._mark_written(self._inputs.index(shadow), target)

    def _mark_written(self, index: int, target: Tensor) -> None:
        storage, marks = self._storages[index], self._written[index]
        if marks is None:
            marks = self._written[index] = torch.zeros_like(storage, dtype=torch.bool)
        if target.element_size() == storage.element_size():
            view_of(marks, layout_of(target)).fill_(True)
        else:
            marks.fill_(True)

    def _bound(self, node: Node, operands: list[Any], result: Tensor) -> Interval:
        if not result.numel():
            return point(result)
        bounds = self._operand_bounds(node, operands, result.device)
        op, name = OPS[node.op], node.target
        if not self._has_rule(node):
            run = partial(node_values, node, device=self._device)
            return estimated_results(run, operands, bounds, {name: result})[name]
        apply = op_function(node, self._device)
        return RULES[op.rule](Step(op, node.keywords, apply, operands, result, bounds))

    def _operand_bounds(
        self, node: Node, operands: list[Any], device: torch.device
    ) -> list[Interval]:
        return [
            self._shadows[str(arg)].read(operand).map(lambda end: end.to(device))
            if isinstance(operand, Tensor)
            else _number_bounds(operand, device)
            for arg, operand in zip(node.args, operands, strict=True)
        ]


def _number_bounds(number: Number, device: torch.device) -> Interval:
    dtype = torch.float64 if isinstance(number, float) else None
    return point(torch.tensor(number, dtype=dtype, device=device))


def _expected(tensor: Tensor, shadow: Shadow) -> Expected:
    return Expected(tensor, None if shadow.is_exact(tensor) else shadow.read(tensor))
