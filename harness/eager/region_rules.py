"""What torch asks of a region and its bodies. A program that breaks a rule is invalid."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import copies_of, layout_of, storage_id
from fusecheck.eager.defined import overlap
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Body, Node
from fusecheck.ir.layout import layout_traits, may_self_overlap, memory_order
from fusecheck.ops import OPS
from fusecheck.ops.generic import base_name
from fusecheck.ops.regions import CONTROL_FLOW, KERNEL_OPS, own_operands

# Gives a node's values by name for its operands.
Apply = Callable[[Node, Sequence[Any]], dict[str, Tensor]]

_MAY_WRITE = ("cond", "while_loop", "custom_op", "no_grad", "item")
# What a score_mod may use beside pointwise ops.
_SCORE_OPS = frozenset({"__getitem__", "full", "new_ones", "new_zeros"})


def written_by_bodies(node: Node, operands: Sequence[Any], apply: Apply) -> list[int]:
    """The positions of the operands that some body writes. Raises InvalidCase.

    Each body runs once, on copies, since a compiler traces even one that the data never reaches.
    """
    rules = _Rules(node, copies_of(operands), apply)
    rules.check()
    return [i for i, x in enumerate(rules.operands) if storage_id(x) in rules.stores]


def require_valid_region(node: Node, operands: Sequence[Any], apply: Apply) -> None:
    declared = {storage_id(operands[position]) for position in node.written_positions}
    if {storage_id(operands[i]) for i in written_by_bodies(node, operands, apply)} - declared:
        raise InvalidCase(f"{node.op}: it writes other operands than the node says")


def _kinds(tensors: Sequence[Tensor]) -> list[object]:
    return [(x.shape, x.dtype) for x in tensors]


def _orders(tensors: Sequence[Tensor]) -> list[object]:
    return [memory_order(layout_of(x)) for x in tensors]


def is_dense(x: Tensor) -> bool:
    return layout_traits(layout_of(x)).isdisjoint({"expanded", "overlapping", "gapped", "offset"})


class _Rules:
    def __init__(self, node: Node, operands: list[Any], apply: Apply) -> None:
        self._node, self.operands, self._apply = node, operands, apply
        self._own, self._captured = operands[: own_operands(node)], operands[own_operands(node) :]
        # The tensors that are written, by storage. Holding one keeps that id from being used again.
        self.stores: dict[int, Tensor] = {}

    def _require(self, condition: object, problem: str) -> None:
        if not condition:
            raise InvalidCase(f"{self._node.op}: {problem}")

    def check(self) -> None:
        node, op, operands = self._node, OPS[self._node.op], self.operands
        self._require(all(isinstance(x, Tensor) for x in operands), "an operand is no tensor")
        inner = [OPS[each.op] for body in node.bodies for each in body.program.all_nodes]
        self._require(not any(each.reads_storage for each in inner), "a body reads a storage")
        self._require(not any(each.sizing for each in inner), "a size within it depends on data")
        self._require(op.nests or not any(each.is_construct for each in inner), "it cannot nest")
        if node.op in CONTROL_FLOW:
            self._require(not any(each.is_random for each in inner), "a body draws numbers")
            given = operands[node.op == "cond" :]
            self._require(len({*map(storage_id, given)}) == len(given), "operands share memory")
        for position in node.written_positions if node.op != "item" else ():
            target, others = operands[position], operands[:position] + operands[position + 1 :]
            self._require(not may_self_overlap(layout_of(target)), "a target overlaps itself")
            self._require(not any(overlap(target, x) for x in others), "operands overlap")
        getattr(self, f"_{node.op}", self._any)(*node.bodies)
        writes = any(storage_id(x) in self.stores for x in operands)
        self._require(node.op in _MAY_WRITE or not writes, "it may not write an operand")

    def _run(self, body: Body, *own: Any, fresh: bool = True) -> list[Tensor]:
        """The body's outputs, which if `fresh` must each have memory of their own."""
        given = [*own, *self._captured]
        values = dict(zip(body.inputs, given, strict=True))
        for node in body.nodes:
            operands = [values[arg] if isinstance(arg, str) else arg for arg in node.args]
            values |= self._apply(node, operands)
            self.stores |= {storage_id(values[name]): values[name] for name in node.written}
        outputs = [values[name] for name in body.outputs]
        self._require(all(isinstance(x, Tensor) for x in outputs), "a body returns a number")
        if fresh:
            new = {*map(storage_id, outputs)} - {*map(storage_id, given)}
            self._require(len(new) == len(outputs), "a body returns an alias")
        return outputs

    def _any(self, body: Body) -> None:
        self._run(body, fresh=False)

    def _item(self, body: Body) -> None:
        (count,), attrs = self._own, self._node.keywords
        is_whole = count.dtype in (torch.int32, torch.int64)
        self._require(is_whole and count.numel() == 1, "it needs one integer")
        number = (1 if count.is_meta else count.item()) * attrs["scale"] + attrs["shift"]
        self._require(abs(number) <= 2**17, "the number is too large for a size")
        is_bounded = attrs["most"] is None or count.is_meta or 0 <= number <= attrs["most"]
        self._require(is_bounded, "the number is outside its range")
        self._run(body, number, fresh=False)

    def _cond(self, then: Body, otherwise: Body) -> None:
        (predicate,) = self._own
        self._require(_is_flag(predicate), "the predicate must be one bool")
        first, second = self._run(then), self._run(otherwise)
        what = "the branches' results"
        self._require(_kinds(first) == _kinds(second), f"{what} differ in shape or dtype")
        are_dense = all(map(is_dense, [*first, *second]))
        self._require(are_dense and _orders(first) == _orders(second), f"{what} differ in layout")

    def _while_loop(self, unfinished: Body, turn: Body) -> None:
        (flag,) = self._run(unfinished, *self._own)
        self._require(_is_flag(flag) and not flag.ndim, "the condition must be one bool")
        self._require_carried(self._own, self._run(turn, *self._own))

    def _require_carried(self, before: list[Tensor], after: list[Tensor]) -> None:
        self._require(_kinds(before) == _kinds(after), "a turn changes a shape or a dtype")
        keeps_strides = [x.stride() for x in before] == [x.stride() for x in after]
        self._require(keeps_strides and all(map(is_dense, after)), "a turn changes a layout")
        self._require(self.stores.keys().isdisjoint(map(storage_id, before)), "it writes a carry")

    def _scan(self, combine: Body) -> None:
        count = self._node.keywords["carried"]
        carried, scanned = self._own[:count], self._own[count:]
        lengths = {len(x) if x.ndim else 0 for x in scanned}
        self._require(len(lengths) == 1 and 0 not in lengths, "it needs rows, as many of each")
        after = self._run(combine, *carried, *(x[0] for x in scanned))[:count]
        self._require_carried(carried, after)

    def _autograd_function(self, forward: Body, backward: Body) -> None:
        results = self._run(forward, *self._own)
        read = {*backward.program.users(), *backward.outputs}
        paired = zip(results, backward.inputs[len(results) :], strict=False)
        derived = [*self._own, *(x for x, gradient in paired if gradient in read)]
        self._require(all(x.is_floating_point() for x in derived), "only a float has a gradient")
        gradients = [x.clone(memory_format=torch.contiguous_format) for x in results]
        found = self._run(backward, *results, *gradients, *self._own, fresh=False)
        self._require(_kinds(found) == _kinds(self._own), "a gradient is unlike its operand")
        self._require(not any(n.written for n in backward.nodes), "its backward writes")

    def _triton_kernel(self, kernel: Body) -> None:
        first = self._own[0]
        self._require(
            first.numel()
            and all(x.shape == first.shape and x.ndim in (1, 2) for x in self.operands)
            and all(x.dtype == torch.float32 for x in self.operands),
            "it needs float32 vectors or matrices of one shape",
        )
        self._require(all(n.op in KERNEL_OPS for n in kernel.nodes), "Triton lacks one of its ops")
        self._run(kernel, first, fresh=False)

    def _flex_attention(self, *mods: Body) -> None:
        query, key, value = self._own
        self._require(
            all(x.ndim == 4 and x.numel() and x.dtype == torch.float32 for x in self._own)
            and query.shape[:2] == key.shape[:2]
            and key.shape[:3] == value.shape[:3],
            "it needs float32 tensors of four axes, with the same batches and heads",
        )
        names = {base_name(n.op) for m in mods for n in m.nodes if not OPS[n.op].elementwise}
        is_pointwise = (n in OPS and OPS[n].elementwise for n in names - _SCORE_OPS)
        self._require(all(is_pointwise), "a body is not for one score")
        self._require(not any(n.written for m in mods for n in m.nodes), "a body writes")
        score, places = query.new_ones(()), [query.new_zeros((), dtype=torch.int32)] * 4
        found = self._run(mods[0], score, *places, fresh=False)
        self._require(_kinds(found) == _kinds([score]), "score_mod must return a score")
        for mask in mods[1:]:
            (flag,) = self._run(mask, *places, fresh=False)
            self._require(_is_flag(flag) and not flag.ndim, "mask_mod must return one bool")


def _is_flag(x: Tensor) -> bool:
    return x.dtype == torch.bool and x.numel() == 1
