"""Random ops. Each draw becomes an input, and what is left is an ordinary program.

Under fallback_random the draws are eager's. Otherwise they are the compiled code's own, which the
program must return. All that follows from them is then checked, the backward pass included.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import (
    arguments_over,
    copies_of,
    dtype_name,
    layout_of,
    make_storages,
)
from fusecheck.eager.execute import node_values, op_function, operands_of, seeded
from fusecheck.eager.plausible import implausible
from fusecheck.eager.trace import trace, written_roots
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Call, Input, Node, Program, Storage, Values, make_node
from fusecheck.ir.verdict import Failure
from fusecheck.ops import OPS
from fusecheck.oracle.bounds.interval import absolute, point
from fusecheck.oracle.bounds.reference import run_reference
from fusecheck.oracle.bounds.shadow import whole_storage
from fusecheck.rewrite.prune import live_nodes
from fusecheck.rewrite.regions import inlined

IMPLAUSIBLE = "not random"
# Between these, neither underflow nor overflow hides whether dropout kept an element.
_TELLING = (2.0**-10, 2.0**12)


def has_draws(program: Program) -> bool:
    return any(OPS[node.op].is_random for node in program.all_nodes)


def with_draws_inlined(program: Program) -> Program:
    """Of all regions only a checkpoint may draw, and its course depends on no data."""
    return inlined(program, None, lambda node: has_draws(Program((), (node,), ())))


class Draws:
    """A program's random ops. `replayed` is the program that takes their draws as last inputs."""

    def __init__(self, program: Program, call: Call) -> None:
        self._call, self._names = call, program.outputs
        self._flat = flat = with_draws_inlined(program)
        self.nodes = [node for node in flat.nodes if OPS[node.op].is_random]
        self._infos = infos = trace(flat, call)
        live = live_nodes(flat, [infos], [*flat.outputs, *flat.input_names])
        if not all(node in live and infos[node.target].layout.numel for node in self.nodes):
            raise InvalidCase("a draw is empty or unused, so a compiler may skip it")
        names, inputs, nodes = flat.fresh_names("drawn"), [*flat.inputs], []
        for node in flat.nodes:
            if OPS[node.op].is_random:
                inputs.append(Input(next(names), infos[node.target].dtype))
            if node.op == "dropout":
                scaled = make_node(next(names), "div", inputs[-1].name, 1 - node.keywords["p"])
                nodes += [scaled, make_node(node.results, "mul", node.args[0], scaled.target)]
            elif OPS[node.op].is_random and _distribution(node)[0] in ("rand", "randn"):
                # A fused use may see the draw before it was rounded. Division's bounds cover that.
                nodes.append(make_node(node.results, "div", inputs[-1].name, 1.0))
            elif OPS[node.op].is_random:
                nodes.append(make_node(node.results, "clone", inputs[-1].name))
            else:
                nodes.append(node)
        self.replayed = Program(tuple(inputs), tuple(nodes), flat.outputs)

    def of_eager(self, storages: Sequence[Tensor], seed: int, device: str) -> list[Tensor]:
        """What eager draws on the device. For a dropout, that is its mask."""
        copies = [flat.to(device, copy=True) for flat in storages]
        values = dict(zip(self._flat.input_names, arguments_over(self._call, copies), strict=True))
        draws = []
        with seeded(seed, device):
            for node in self._flat.nodes:
                operands = operands_of(node, values)
                if not OPS[node.op].is_random:
                    values |= node_values(node, operands, device)
                    continue
                # Ones in the same layout meet the same mask, and show all of it.
                ones = copies_of(operands)
                for x in ones:
                    whole_storage(x).fill_(1)
                drawn = op_function(node, device)(*ones)
                draws.append(_draw_in(node, drawn).clone())
                values[node.target] = operands[0] * drawn if node.op == "dropout" else drawn
        return draws

    def given(
        self, draws: Sequence[Tensor], storages: Sequence[Tensor], device: str
    ) -> tuple[Call, list[Tensor]]:
        """The call of `replayed` for these draws, and its storages. Each has eager's layout."""
        call, storages = self._call, list(storages)
        for node, drawn in zip(self.nodes, draws, strict=True):
            layout = self._infos[node.target].layout
            x = torch.empty_strided(layout.sizes, layout.strides, dtype=drawn.dtype, device=device)
            storages.append(whole_storage(x.copy_(drawn)))
            storage = Storage(dtype_name(x.dtype), len(storages[-1]), Values("whole"))
            call = call.with_tensor(layout_of(x), storage)
        return call, storages

    @property
    def places(self) -> list[int]:
        """Where each draw is among the outputs. Raises InvalidCase if one is not there as drawn."""
        written, outputs = written_roots(self._flat, self._infos), self._flat.outputs
        if any(node.target not in outputs or node.target in written for node in self.nodes):
            raise InvalidCase("a draw is not returned as it was drawn, and is not eager's")
        return [outputs.index(node.target) for node in self.nodes]

    def require_visible(self, storages: Sequence[Tensor] | None = None) -> None:
        """Raises InvalidCase unless the outputs show each draw, whatever the stream."""
        storages = storages or make_storages(self._flat, self._call, "cpu")
        operands = tuple(node.reads[0] for node in self.nodes if node.op == "dropout")
        if not (self.places and operands):
            return
        program, written = self.replayed, written_roots(self._flat, self._infos)
        sources = live_nodes(self._flat, [self._infos], operands)
        is_fixed = not any(node in sources for node in self.nodes)
        is_fixed &= not any(self._infos[name].root in written for name in operands)
        given = self.given(self.of_eager(storages, 0, "cpu"), [x.cpu() for x in storages], "cpu")
        for x in run_reference(replace(program, outputs=operands), *given, "cpu").outputs:
            size = absolute(x.bounds or point(x.eager))
            if not (is_fixed and ((size.lo > _TELLING[0]) & (size.hi < _TELLING[1])).all()):
                raise InvalidCase("dropout's result may not show its mask, which is not eager's")

    def shown_in(self, outputs: Any) -> list[Tensor] | None:
        """None if the outputs are malformed."""
        if not isinstance(outputs, tuple | list) or len(outputs) != len(self._names):
            return None
        shown = [(node, outputs[i]) for node, i in zip(self.nodes, self.places, strict=True)]
        for node, x in shown:
            info = self._infos[node.target]
            if not isinstance(x, Tensor) or (x.shape, dtype_name(x.dtype)) != (
                info.shape,
                info.dtype,
            ):
                return None
        return [_draw_in(node, x.detach()) for node, x in shown]

    @property
    def distributions(self) -> list[tuple[str, float, float]]:
        """As `implausible` takes them."""
        return list(map(_distribution, self.nodes))

    def failures(self, draws: Sequence[Tensor]) -> list[Failure]:
        found = implausible([(*d, x) for d, x in zip(self.distributions, draws, strict=True)])
        if not found:
            return []
        place = self.places[found[0]]
        message = f"output {place}, the draw of {self.nodes[found[0]].op}, {found[1]}"
        return [
            Failure("value", message, value=self._names[place], output=place, pattern=IMPLAUSIBLE)
        ]


def _draw_in(node: Node, result: Tensor) -> Tensor:
    return (result != 0).to(result.dtype) if node.op == "dropout" else result


def _distribution(node: Node) -> tuple[str, float, float]:
    attrs = node.keywords
    if "p" in attrs:
        return "bernoulli", 0, 1 - attrs["p"] if node.op == "dropout" else attrs["p"]
    return OPS[node.op].spelling_of or node.op, attrs.get("low", 0), attrs.get("high", 1)
