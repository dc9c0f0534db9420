"""Recording what no compiler can know beforehand: random numbers, and sizes that depend on data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import dtype_name
from fusecheck.eager.aten import named_arguments
from fusecheck.eager.tracing.inputs import Untraceable
from fusecheck.eager.tracing.recorder import Declined, Recorder
from fusecheck.ir.case import Body, Node, make_node

aten = torch.ops.aten


def record_draw(r: Recorder, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
    name, given = op.overloadpacket.__name__, named_arguments(op, args, kwargs)
    if given.get("generator") is not None:
        raise Untraceable("it draws random numbers from a generator of its own")
    if op is aten.bernoulli_.float:
        p = given.get("p", 0.5)
        return r.store(
            args[0], r.drawn("bernoulli", torch.empty_like(args[0]).bernoulli_(p), args[0], p=p)
        )
    result: Tensor = op(*args, **kwargs)
    if name in ("rand_like", "randn_like") and _is_like(result, args[0]):
        return r.drawn(name, result, args[0])
    if name not in ("rand", "randn", "randint"):
        raise Untraceable(f"it draws random numbers with aten.{name}")
    ends = {"low": given.get("low", 0), "high": given["high"]} if name == "randint" else {}
    return r.drawn(name, result, shape=tuple(result.shape), dtype=dtype_name(result.dtype), **ends)


def _is_like(result: Tensor, operand: Tensor) -> bool:
    plain = torch.empty_like(operand)
    return (result.dtype, result.stride()) == (plain.dtype, plain.stride())


def record_sized(r: Recorder, op: Any, args: Sequence[Any]) -> Tensor:
    """Raises Declined for any other op than those whose results have a size that a mask decides."""
    if op in (aten.nonzero.default, aten.masked_select.default):
        return r.emit(op.overloadpacket.__name__, *args)
    if op is aten.index.Tensor and len(args[1]) == 1 and args[1][0].dtype == torch.bool:
        return r.emit("mask_index", args[0], args[1][0])
    raise Declined


class Item(int):
    """What `item()` returned, times `scale` and plus `shift`. Any other arithmetic forgets that."""

    name: str
    scale: int
    shift: int

    @classmethod
    def of(cls, value: int, name: str, scale: int = 1, shift: int = 0) -> "Item":
        item = cls(value)
        item.name, item.scale, item.shift = name, scale, shift
        return item

    def _affine(self, times: int, plus: int) -> "Item":
        return Item.of(
            int(self) * times + plus, self.name, self.scale * times, self.shift * times + plus
        )

    def __add__(self, other: Any) -> Any:
        return self._affine(1, other) if type(other) is int else super().__add__(other)

    def __sub__(self, other: Any) -> Any:
        return self._affine(1, -other) if type(other) is int else super().__sub__(other)

    def __rsub__(self, other: Any) -> Any:
        return self._affine(-1, other) if type(other) is int else super().__rsub__(other)

    def __mul__(self, other: Any) -> Any:
        return self._affine(other, 0) if type(other) is int else super().__mul__(other)

    __radd__, __rmul__ = __add__, __mul__

    def around(self, node: Node) -> Node:
        """The region for a node whose last operand stands for this number."""
        inputs = (*(f"_{i}" for i in range(len(node.args) - 1)), "_number")
        inner = Body((inputs[-1], *inputs[:-1]), (replace(node, args=inputs),), node.results)
        region = make_node(
            node.results,
            "item",
            self.name,
            *node.args[:-1],
            scale=self.scale,
            shift=self.shift,
            most=None,
        )
        region = replace(region, bodies=(Body.of(inner.program),))
        return region.writing([position + 1 for position in node.written_positions])
