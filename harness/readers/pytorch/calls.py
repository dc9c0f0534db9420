"""Tracing a file's calls, each into a program of its own."""

import contextlib
import itertools
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_flatten_with_path, tree_map_only

from fusecheck.eager.arguments import arguments_over
from fusecheck.eager.backward import has_backward
from fusecheck.eager.execute import eager_function
from fusecheck.eager.gradients import gradients_of
from fusecheck.eager.observe import copy_of
from fusecheck.eager.reachable import leaves_of, named_arguments, reachable_tensors
from fusecheck.eager.sources import Locator
from fusecheck.eager.tracing.inputs import Untraceable
from fusecheck.eager.tracing.recorder import Recorder
from fusecheck.eager.tracing.tracer import Level, Tracing
from fusecheck.eager.user_file import Site
from fusecheck.ir.case import Options, Program
from fusecheck.readers.pytorch.as_written import EagerRun
from fusecheck.readers.pytorch.inputs import same_bits


@dataclass(frozen=True)
class TracedCall:
    site: Site
    recorder: Recorder
    program: Program
    # Other programs of the same call, which show other faults.
    variants: tuple[Program, ...] = ()
    # Whether it takes a gradient and then that one's. The first variant then ends before both.
    differentiates_twice: bool = False

    @property
    def options(self) -> Options:
        return Options(symbolic_sizes=bool(self.site.options.get("dynamic")))


def traced_calls(
    eager: EagerRun, device: str, level: Level, chosen: Collection[int], with_variants: bool = False
) -> list[TracedCall]:
    """The tracer runs the file as a compiler would, and must pass as one."""
    if eager.census.subclasses:
        raise Untraceable(f"it uses the tensor subclass {min(eager.census.subclasses)}")
    if all(each.raised for each in eager.calls):
        raise Untraceable("it raises in eager on the CPU, where it is traced")
    calls: list[TracedCall] = []
    numbers = itertools.count()

    def call(site: Site, /, *args: Any, **kwargs: Any) -> Any:
        if (index := next(numbers)) not in chosen or eager.calls[index].raised:
            return site.function(*args, **kwargs)
        has_gradients = any("gradient of" in label for _, label in eager.calls[index].seen)
        # oneDNN's fused layers trust their operands, and the CPU's attention exists nowhere else.
        attention = contextlib.nullcontext() if device == "cpu" else sdpa_kernel(SDPBackend.MATH)
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), attention:
            result, found = _traced_call(site, (args, kwargs), level, has_gradients, with_variants)
        calls.append(found)
        return result

    seen, _ = eager.observed(lambda site: partial(call, site), eager.calls)
    if wrong := eager.failures(seen, aliasing=True):
        raise Untraceable(f"its translation into ATen ops differs from it in {wrong[0].value}")
    return calls


def _traced_call(
    site: Site, given: Any, level: Level, has_gradients: bool, with_variants: bool
) -> tuple[Any, TracedCall]:
    seen: set[int] = set()

    def distinct(x: Tensor) -> Tensor:
        """One object for each parameter, even where a tensor is passed twice."""
        x = x[...] if id(x) in seen else x
        seen.add(id(x))
        return x

    args, kwargs = tree_map_only(Tensor, distinct, given)
    roots = named_arguments(site.function, args, kwargs)
    arguments = {
        "_".join(str(getattr(step, "key", getattr(step, "idx", ""))) for step in path): leaf
        for path, leaf in tree_flatten_with_path(roots)[0]
        if isinstance(leaf, Tensor) or type(leaf) in (bool, int, float)
    }
    before = _state(roots | {"f": site.function})
    r = Recorder(arguments, before)
    r.locate, stream = Locator(), torch.get_rng_state()
    with Tracing(r, level) as tracing:
        result = site.function(*args, **kwargs)
    made = [x for n, x in _state(roots | {"f": site.function}).items() if x is not before.get(n)]
    tensors = [x for x in leaves_of(result) if isinstance(x, Tensor)]
    returned = [x if x.requires_grad else r.detached(x) for x in tensors]
    outputs = [*map(r.name, returned)]
    outputs += dict.fromkeys(n for n in (*map(r.name, made), *r.read_in_python) if n not in outputs)
    program = r.program(outputs)
    with torch.random.fork_rng([]):
        torch.set_rng_state(stream)
        _require_same_results(program, r)
    variants = []
    if with_variants and tracing.before_backward:
        length, loss = tracing.before_backward
        variants.append(r.program([loss], length))
    if with_variants and has_gradients:
        tracked = [x for x in before.values() if x.requires_grad]
        with Tracing(r, level):
            gradients = gradients_of(tensors, tracked, keep=True)
        variants.append(forward_only(r.program([*map(r.name, gradients)])))
    inputs = tuple(r.parameters)
    # A write that is spelled as an op and a copy may overwrite what autograd has saved.
    keeps_gradients = has_gradients and (
        with_variants
        or has_backward(program, arguments_over(r.inputs.call, r.inputs.copied()), Options())
    )
    program = program if keeps_gradients else forward_only(program)
    program, *variants = (
        replace(p, inputs=(*p.inputs, *inputs[len(p.inputs) :])) for p in (program, *variants)
    )
    twice = bool(variants and tracing.before_backward and has_gradients)
    return result, TracedCall(site, r, program, tuple(variants), twice)


def _state(roots: dict[str, Any]) -> dict[str, Tensor]:
    found = reachable_tensors(roots)
    leaves = ((name, x.grad) for name, x in found.items() if x.is_leaf)
    return found | {f"{name}.grad": grad for name, grad in leaves if grad is not None}


def forward_only(program: Program) -> Program:
    """The program with no input that requires grad, and so with nothing to detach."""
    same: dict[str, str] = {}
    for node in program.nodes:
        if node.op == "aten.detach.default":
            same[node.target] = same.get(node.reads[0], node.reads[0])
    inputs = tuple(replace(parameter, requires_grad=False) for parameter in program.inputs)
    nodes = tuple(node for node in program.nodes if same.keys().isdisjoint(node.results))
    return Program(inputs, nodes, program.outputs).with_uses_replaced(same)


def _require_same_results(program: Program, r: Recorder) -> None:
    ours = eager_function(program, "cpu")(*arguments_over(r.inputs.call, r.inputs.copied()))
    if not all(map(same_bits, ours, (copy_of(r.values[name]) for name in program.outputs))):
        raise Untraceable("it changes a tensor without an ATen op, as NumPy can")
