"""The backward pass as a rewrite, for a compiler that has no autograd of its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fusecheck.eager.arguments import dtype_name
from fusecheck.eager.execute import node_values
from fusecheck.eager.trace import evaluate, is_small, trace
from fusecheck.errors import InvalidCase, Unsupported
from fusecheck.ir.case import (
    Attribute,
    Call,
    Case,
    GradientLayout,
    Input,
    Node,
    Operand,
    Program,
    Storage,
    Values,
    make_node,
)
from fusecheck.ir.dtypes import COMPLEX, FLOAT
from fusecheck.ir.layout import Layout, dense_layout
from fusecheck.ops import OPS
from fusecheck.rewrite import edits
from fusecheck.rewrite.decompose import decomposed, plainly_spelled
from fusecheck.rewrite.derivatives import FORMULAS, STEPS, Forward, Symbol
from fusecheck.rewrite.functionalise import functionalise
from fusecheck.rewrite.prune import live_nodes, pruned

# The layout of an output's gradient, from that output's position and shape.
Layouts = Callable[[int, tuple[int, ...]], Layout]


def differentiated(case: Case, layout: Layouts | None = None, saving: bool = False) -> list[Case]:
    """Cases that take the outputs' gradients too, and return the inputs' after the outputs.

    Formulas hold sizes, so calls share a case only where theirs agree. With `saving` it is the
    backward pass alone, fed with the results of the forward one's reductions, as in training.
    Raises Unsupported.
    """
    if case.options.double_backward:
        raise Unsupported("the derivative of a backward pass")
    layout = layout or (lambda _, shape: _named_layout(case.options.gradient_layout, shape))
    case, options = (
        decomposed(plainly_spelled(case)),
        replace(case.options, gradient_layout="contiguous"),
    )
    passes = {call.args: _Backward(case.program, call) for call in case.distinct_calls}
    groups: dict[Program, tuple[_Backward, list[Call]]] = {}
    for number, call in enumerate(case.calls):
        backward = passes[call.args]
        for position, (shape, dtype) in enumerate(backward.roots):
            laid = layout(position, shape)
            values = Values("whole", seed=number + len(case.calls) * position)
            call = call.with_tensor(laid, Storage(dtype, laid.extent, values))
        groups.setdefault(backward.program, (backward, []))[1].append(call)
    cases = []
    for program, (backward, calls) in groups.items():
        joint = Case(program, tuple(calls), options, case.history)
        cases.append(edits.canonically_named(_backward_alone(joint, backward) if saving else joint))
    return cases


def _named_layout(name: GradientLayout, shape: tuple[int, ...]) -> Layout:
    if name == "permuted":
        return dense_layout(shape, range(len(shape))[::-1])
    factor = {"contiguous": 1, "expanded": 0, "gapped": 2}[name]
    return Layout(shape, tuple(factor * stride for stride in dense_layout(shape).strides))


def _backward_alone(case: Case, backward: "_Backward") -> Case:
    nodes = tuple(node for node in case.program.nodes if not node.written)
    case = pruned(edits.with_program(case, nodes=nodes, outputs=backward.gradients))
    saved: dict[str, int] = {}
    for position, node in enumerate(case.program.nodes):
        is_costly = OPS[node.op].family in ("reduction", "scan", "matmul")
        # What comes from saved values alone, such as a norm's rsqrt, is saved in their place.
        follows = node.reads and saved.keys() >= set(node.reads)
        if node.target in backward.forward_results and (is_costly or follows):
            saved[node.target] = position
    return pruned(edits.cut(case, saved.values()))


class _Backward:
    """Reverse-mode differentiation of one call's program."""

    def __init__(self, program: Program, call: Call) -> None:
        whole = functionalise(program, trace(program, call))
        forward = replace(whole, nodes=tuple(node for node in whole.nodes if not node.written))
        self._device = "cpu" if is_small(call) else "meta"
        self._values = evaluate(forward, call, self._device)
        self._names, self._nodes = forward.fresh_names("g"), dict[str, Node]()
        self._gradients: dict[str, Symbol] = {}
        leaves = [parameter.name for parameter in forward.inputs if parameter.requires_grad]
        self._tracked = set(leaves)
        for node in forward.nodes:
            if self._tracked_operands(node) and node.op not in STEPS:
                self._tracked.update(n for n in node.results if self._dtype(n) in FLOAT | COMPLEX)
        stored = {node.target: node.reads[1] for node in whole.writes}
        roots = [n for out in forward.outputs if (n := stored.get(out, out)) in self._tracked]
        self.roots = [(tuple(self._values[name].shape), self._dtype(name)) for name in roots]
        inputs = [replace(parameter, requires_grad=False) for parameter in forward.inputs]
        for name in roots:
            inputs.append(Input(next(self._names), self._dtype(name)))
            self._values[inputs[-1].name] = self._values[name]
            self._accumulate(name, Symbol(inputs[-1].name, self._emit))
        for node in reversed(forward.nodes):
            if not self._gradients.keys().isdisjoint(node.results):
                self._pass_back(node)
        self.forward_results = set(forward.results)
        self.gradients = tuple(self._gradients[n].name for n in leaves if n in self._gradients)
        nodes = live_nodes(Program((), tuple(self._nodes.values()), ()), [], self.gradients)
        self.program = Program(
            tuple(inputs), (*forward.nodes, *nodes, *whole.writes), forward.outputs + self.gradients
        )

    def _tracked_operands(self, node: Node) -> list[int]:
        places = (i for i, arg in enumerate(node.args) if arg in self._tracked)
        return [i for i in places if i not in OPS[node.op].shape_operands]

    def _emit(self, op: str, *args: Operand, **attrs: Attribute) -> str:
        name = next(self._names)
        self._nodes[name] = make_node(name, op, *args, **attrs)
        return name

    def _value(self, name: str) -> Any:
        """Run only on demand, since a formula also writes shares that nobody needs."""
        if name not in self._values:
            node = self._nodes[name]
            operands = [self._value(arg) if isinstance(arg, str) else arg for arg in node.args]
            try:
                self._values |= node_values(node, operands, self._device)
            except InvalidCase as refusal:
                raise Unsupported(f"a derivative that needs {refusal}") from None
        return self._values[name]

    def _dtype(self, name: str) -> str:
        return dtype_name(self._value(name).dtype)

    def _shape(self, operand: Operand) -> tuple[int, ...]:
        return tuple(getattr(self._value(operand), "shape", ())) if isinstance(operand, str) else ()

    def _accumulate(self, name: str, share: Symbol) -> None:
        earlier = self._gradients.get(name)
        self._gradients[name] = earlier + share if earlier else share

    def _pass_back(self, node: Node) -> None:
        is_complex = self._dtype(node.target) in COMPLEX
        if node.op not in FORMULAS or is_complex:
            raise Unsupported(f"the derivative of {'complex ' * is_complex}{node.op}")
        forward = Forward(
            node.op,
            [Symbol(arg, self._emit) if isinstance(arg, str) else arg for arg in node.args],
            list(map(self._shape, node.args)),
            node.keywords,
            Symbol(node.target, self._emit),
            self._shape(node.target),
        )
        for position in self._tracked_operands(node):
            name = str(node.args[position])
            share = FORMULAS[node.op](self._gradients[node.target], forward, position)
            self._accumulate(name, self._fitted(share, name))

    def _fitted(self, share: Symbol, operand: str) -> Symbol:
        """`share` summed over the axes along which the operand was broadcast, and in its dtype."""
        wanted = self._shape(operand)
        if added := len(self._shape(share.name)) - len(wanted):
            share = share.op("sum", dims=tuple(range(added)), keepdim=False)
        sizes = enumerate(zip(self._shape(share.name), wanted, strict=True))
        if stretched := tuple(dim for dim, (size, own) in sizes if size != own):
            share = share.op("sum", dims=stretched, keepdim=True)
        dtype = self._dtype(operand)
        return share if self._dtype(share.name) == dtype else share.op("to", dtype=dtype)
