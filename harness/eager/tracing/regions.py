"""Recording regions. Each body is traced by a recorder of its own, whose inputs it captures."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_map, tree_unflatten

from fusecheck.eager.aten import tensors_of, written_tensors
from fusecheck.eager.execute import eager_function, node_values, seeded
from fusecheck.eager.region_rules import written_by_bodies
from fusecheck.eager.tracing.inputs import Untraceable
from fusecheck.eager.tracing.recorder import Recorder
from fusecheck.ir.case import Attribute, Body, Input, Program, make_node
from fusecheck.ops.regions import STRIDE_TAGS


@dataclass(frozen=True)
class _Traced:
    # Its inputs are its own, and then one for each of `captured`.
    body: Body
    captured: list[Tensor]
    # What the function returned, as leaves and their structure.
    leaves: list[Any]
    structure: TreeSpec


class Regions:
    """Each public method stands in for the torch function of its name, and records a node."""

    def __init__(
        self,
        r: Recorder,
        tracing: Callable[[Recorder, Any], contextlib.AbstractContextManager[Any]],
    ) -> None:
        self._r, self._tracing = r, tracing

    def _traced(self, function: Callable[..., Any], *own: Tensor, level: str = "aten") -> _Traced:
        """Run the function, and then undo what it wrote and drew."""
        own = tuple(x.detach().requires_grad_(x.requires_grad) for x in own)
        inner = Recorder({f"p{i}": x for i, x in enumerate(own)}, {})
        inner.locate, inner.follows_gradients = self._r.locate, torch.is_grad_enabled()
        try:
            with seeded(0, "cpu"), self._tracing(inner, level):
                leaves, structure = tree_flatten(function(*own))
            outputs = [inner.name(x) for x in leaves if isinstance(x, Tensor)]
        finally:
            inner.inputs.restore()
        if inner.read_in_python:
            raise Untraceable("a region reads a tensor's data in Python")
        program = inner.program(outputs)
        captured = [inner.values[name] for name in program.input_names[len(own) :]]
        return _Traced(Body.of(program), captured, leaves, structure)

    def _record(
        self,
        op: str,
        own: Sequence[Tensor],
        traced: Sequence[_Traced],
        results: int,
        declared: Sequence[Tensor] = (),
        **attrs: Attribute,
    ) -> list[Tensor]:
        """Add the region, and run it. It writes what its bodies do, and what is `declared`."""
        r = self._r
        captured = {r.name(x): x for each in traced for x in each.captured}
        bodies = []
        for each in traced:
            count = len(each.body.inputs) - len(each.captured)
            names = dict(zip(each.body.inputs[count:], map(r.name, each.captured), strict=True))
            outer = {name: f"_{name}" for name in captured}
            program = each.body.program.with_uses_replaced({k: outer[n] for k, n in names.items()})
            inputs = (*each.body.inputs[:count], *outer.values())
            bodies.append(Body.of(Body(inputs, program.nodes, program.outputs).program))
        operands = [*own, *captured.values()]
        follows = torch.is_grad_enabled()
        reads = [r.name(x if follows and x.requires_grad else r.detached(x)) for x in operands]
        node = make_node(tuple(r.fresh_name() for _ in range(results)), op, *reads, **attrs)
        node = replace(node, bodies=tuple(bodies), written_operand=None)
        written = written_by_bodies(node, operands, partial(node_values, device="cpu"))
        written += [i for i, x in enumerate(operands) if any(x is y for y in declared)]
        node = node.writing(sorted(set(written)))
        given = dict(
            zip(reads, operands if follows else [x.detach() for x in operands], strict=True)
        )
        alone = Program(tuple(Input(name, "") for name in given), (node,), node.results)
        found = list(eager_function(alone, "cpu")(*given.values()))
        # A result that is an operand must not take over its name.
        found = [x[...] if any(x is y for y in operands) else x for x in found]
        r.record(node, found)
        return found

    def _called(self, op: str, own: Sequence[Tensor], *traced: _Traced, **more: Any) -> Any:
        """Record a region that returns what its first body does."""
        first = traced[0]
        results = iter(self._record(op, own, traced, len(first.body.outputs), **more))
        leaves = [next(results) if isinstance(x, Tensor) else x for x in first.leaves]
        return tree_unflatten(leaves, first.structure)

    def cond(self, pred: Any, true_fn: Any, false_fn: Any, operands: Sequence[Any] = ()) -> Any:
        if not isinstance(pred, Tensor):
            return NotImplemented
        flag = pred if pred.dtype == torch.bool else self._r.emit("ne", pred, 0)
        branches = (self._traced(partial(each, *operands)) for each in (true_fn, false_fn))
        return self._called("cond", [flag], *branches)

    def while_loop(self, cond_fn: Any, body_fn: Any, carried_inputs: Sequence[Any]) -> Any:
        own, structure = _only_tensors(tuple(carried_inputs))
        traced = [
            self._traced(lambda *xs, f=f: f(*tree_unflatten(xs, structure)), *own)
            for f in (cond_fn, body_fn)
        ]
        return tree_unflatten(self._record("while_loop", own, traced, len(own)), structure)

    def scan(self, combine_fn: Any, init: Any, xs: Any, dim: int = 0, reverse: bool = False) -> Any:
        if dim:
            raise Untraceable("it scans along another axis than the first")
        (own, structure), count = _only_tensors((init, xs)), len(tensors_of(init))
        rows = [*own[:count], *(x[0] for x in own[count:])]
        traced = self._traced(lambda *given: combine_fn(*tree_unflatten(given, structure)), *rows)
        attrs = {"carried": count, "scanned": len(own) - count, "reverse": reverse}
        return self._called("scan", own, traced, **attrs)

    def checkpoint(
        self, function: Any, *args: Any, use_reentrant: Any = None, **kwargs: Any
    ) -> Any:
        if kwargs.keys() & {"context_fn", "determinism_check", "debug", "preserve_rng_state"}:
            return NotImplemented
        return self._called("checkpoint", [], self._traced(partial(function, *args, **kwargs)))

    def flex_attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        score_mod: Any = None,
        block_mask: Any = None,
        scale: float | None = None,
        **others: Any,
    ) -> Any:
        if scale is not None:
            query = self._r.emit("mul", query, scale * query.shape[-1] ** 0.5)
        if any(others.values()):
            raise Untraceable(f"it gives flex_attention {' and '.join(others)}")
        # With no axis, a position that indexes a tensor would be read as a number.
        score, places = torch.ones(1), [torch.zeros(1, dtype=torch.int32) for _ in range(4)]
        mods = [self._traced(score_mod or (lambda s, *_: s), score, *places, level="spelled")]
        if block_mask is not None:
            mods.append(self._traced(block_mask.mask_mod, *places, level="spelled"))
        return self._record("flex_attention", [query, key, value], mods, 1)[0]

    def dropout(
        self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Any:
        if not (training and 0 < p < 1 and input.numel()) or inplace:
            return NotImplemented
        r = self._r
        operand = input if torch.is_grad_enabled() and input.requires_grad else r.detached(input)
        return r.drawn("dropout", torch.dropout(input, p, True), operand, p=p)

    def apply(self, function: Any, *args: Any) -> Any:
        """Of an autograd.Function. What its forward saves, the region returns too."""
        own = list({id(x): x for x in args if isinstance(x, Tensor) and x.requires_grad}.values())
        if not (own and torch.is_grad_enabled()) or function.__module__.startswith("torch."):
            return NotImplemented
        context, returned = _Context(args), []

        def forward(*given: Tensor) -> list[Tensor]:
            stand_ins = {id(x): y for x, y in zip(own, given, strict=True)}
            inputs = [stand_ins.get(id(x), x) for x in args]
            if function.setup_context is torch.autograd.Function.setup_context:
                returned.append(function.forward(context, *inputs))
            else:
                returned.append(function.forward(*inputs))
                function.setup_context(context, inputs, returned[0])
            results = {id(x): x for x in (*tensors_of(returned), *context.saved_tensors)}
            context.known = [
                *(x for x in results.values() if all(x is not y for y in inputs)),
                *given,
            ]
            return context.known[: -len(given)]

        def backward(*given: Tensor) -> list[Tensor]:
            stand_ins = dict(
                zip(map(id, context.known), given[:count] + given[2 * count :], strict=True)
            )
            context.saved_tensors = tuple(stand_ins.get(id(x), x) for x in context.saved_tensors)
            found = function.backward(context, *given[count : count + len(tensors_of(returned))])
            by_input = dict(
                zip(map(id, args), found if isinstance(found, tuple) else [found], strict=False)
            )
            return [by_input[id(x)] for x in own]

        with torch.no_grad():
            first = self._traced(forward, *own)
            count, gradients = len(first.leaves), [torch.ones_like(x) for x in first.leaves]
            second = self._traced(backward, *first.leaves, *gradients, *own)
        if not all(any(x is y for y in first.leaves) for x in tensors_of(returned)):
            return NotImplemented
        results = iter(self._record("autograd_function", own, [first, second], count))
        return tree_map(lambda x: next(results) if isinstance(x, Tensor) else x, returned[0])

    def custom_op(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Its kernel for the CPU must be written in ATen's ops."""
        keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
        tag = next(
            (tag for tag in STRIDE_TAGS if getattr(torch.Tag, tag) in op.tags), STRIDE_TAGS[0]
        )
        with torch.no_grad():
            try:
                traced = self._traced(partial(op.redispatch, keys, *args, **kwargs))
            except Untraceable as reason:
                raise Untraceable(f"it uses {op}, in whose kernel {reason}") from None
            if not traced.body.nodes:
                raise Untraceable(f"it uses {op}, whose kernel runs no ATen op")
            declared = written_tensors(op, args, kwargs)
            return self._called("custom_op", [], traced, declared=declared, tag=tag)


class _Context:
    """What an autograd.Function takes as `ctx`."""

    def __init__(self, args: Sequence[Any]) -> None:
        self.needs_input_grad = tuple(getattr(x, "requires_grad", False) for x in args)
        self.saved_tensors: tuple[Any, ...] = ()
        # The forward's results, and then its operands.
        self.known: list[Tensor] = []

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors


def _only_tensors(tree: Any) -> tuple[list[Tensor], TreeSpec]:
    leaves, structure = tree_flatten(tree)
    if not all(isinstance(x, Tensor) for x in leaves):
        raise Untraceable("a loop carries a Python number")
    return leaves, structure
