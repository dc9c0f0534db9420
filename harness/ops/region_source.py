"""Regions as PyTorch source: nested functions, and definitions that come before `f`."""

import itertools
import zlib
from collections.abc import Callable, Iterable, Sequence

from fusecheck.ir.case import Node, Program
from fusecheck.ops import OPS
from fusecheck.ops.regions import CONTROL_FLOW, own_operands

_FLEX = "torch.nn.attention.flex_attention"
# A real kernel would read the wrong elements instead.
_REQUIRE_STRIDES = """\
def _require_strides(tag, tensors, traced):
    traced = iter(traced)
    for x in tensors:
        axes = [(got, next(traced), size) for got, size in zip(x.stride(), x.shape)]
        axes = [(got, want) for got, want, size in axes if size > 1 and x.numel()]
        kept = {
            "needs_exact_strides": all(got == want for got, want in axes),
            "needs_fixed_stride_order": all(
                a <= b for a, i in axes for b, j in axes if 0 < i < j and a and b
            ),
            "needs_contiguous_strides": x.is_contiguous(),
        }
        assert kept[tag], f"a custom op that {tag} was given others: {x.stride()}"
"""


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}".rstrip() for line in lines]


def tuple_source(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _assigned(results: Sequence[str], value: str) -> str:
    """Unpacks `value`, which is a tuple."""
    targets = ", ".join(results) if len(results) > 1 else tuple_source(results)
    return f"{targets} = {value}" if results else value


class Printer:
    """Prints one program's nodes. `plain` prints a node that has no bodies.

    With `checks_strides`, a compiled call of a custom op raises if its tag's promise is broken.
    """

    def __init__(
        self, program: Program, plain: Callable[[Node], str], checks_strides: bool = False
    ) -> None:
        self._plain, self._checks_strides = plain, checks_strides
        self._taken = {*program.input_names, *program.results, *program.users()}
        # Imports and definitions, each once.
        self.preamble: dict[str, None] = {}

    def lines(self, nodes: Iterable[Node]) -> list[str]:
        return [line for node in nodes for line in self._node(node)]

    def _node(self, node: Node) -> list[str]:
        if not node.bodies:
            return [self._plain(node)]
        lines: list[str] = getattr(self, f"_{node.op}")(node)
        if node.op in CONTROL_FLOW and node.written:
            return [*lines[:-1], "with torch.no_grad():", *indented(lines[-1:])]
        return lines

    def _fresh(self, prefix: str) -> str:
        name = next(n for i in itertools.count() if (n := f"{prefix}{i}") not in self._taken)
        self._taken.add(name)
        return name

    def _closed(self, node: Node, number: int, results: Sequence[str] = ()) -> Program:
        """A body in the names of the scope round it. Its inputs are only its own."""
        body, captured = node.bodies[number].program, node.reads[own_operands(node) :]
        own = len(body.inputs) - len(captured)
        names = dict(zip(body.input_names[own:], captured, strict=True))
        names |= {n: r for n, r in zip(body.outputs, results, strict=False) if n in body.results}
        names |= {n: self._fresh("u") for n in (*body.input_names, *body.results) if n not in names}
        body = body.renamed(names.__getitem__)
        return Program(body.inputs[:own], body.nodes, body.outputs)

    def _function(
        self, node: Node, number: int, returned: Callable[[Sequence[str]], str] = tuple_source
    ) -> tuple[str, list[str]]:
        name, body = self._fresh(OPS[node.op].bodies[number]), self._closed(node, number)
        lines = [*self.lines(body.nodes), f"return {returned(body.outputs)}"]
        return name, [f"def {name}({', '.join(body.input_names)}):", *indented(lines)]

    def _block(self, node: Node) -> tuple[list[str], list[str]]:
        """A body that needs no function: its own inputs, and lines that define the results."""
        body = self._closed(node, 0, node.results)
        pairs = zip(node.results, body.outputs, strict=True)
        return body.input_names, self.lines(body.nodes) + [f"{a} = {b}" for a, b in pairs if a != b]

    def _defined(self, name: str, lines: Iterable[str]) -> str:
        """Add a definition. Its name follows from its text, since torch keeps ops by name."""
        text = "".join(f"{line}\n" for line in lines)
        unique = f"_{name}_{zlib.crc32(text.encode())}"
        self.preamble[text.replace("<name>", unique)] = None
        return unique

    def _cond(self, node: Node) -> list[str]:
        (then, first), (otherwise, second) = self._function(node, 0), self._function(node, 1)
        call = f"torch.cond({node.args[0]}, {then}, {otherwise})"
        return [*first, *second, _assigned(node.results, call)]

    def _while_loop(self, node: Node) -> list[str]:
        (test, first), (turn, second) = self._function(node, 0, "".join), self._function(node, 1)
        call = f"torch.while_loop({test}, {turn}, {tuple_source(node.reads[: len(node.results)])})"
        return [*first, *second, _assigned(node.results, call)]

    def _scan(self, node: Node) -> list[str]:
        self.preamble["import torch._higher_order_ops\n"] = None
        count, body = node.keywords["carried"], self._closed(node, 0)
        name, carry, row = map(self._fresh, ("combine", "carry", "row"))

        def halves(names: Sequence[str]) -> str:
            return f"{tuple_source(names[:count])}, {tuple_source(names[count:])}"

        lines = [f"{halves(body.input_names)} = {carry}, {row}", *self.lines(body.nodes)]
        given = halves(node.reads[: own_operands(node)])
        given += ", reverse=True" * node.keywords["reverse"]
        return [
            f"def {name}({carry}, {row}):",
            *indented([*lines, f"return {halves(body.outputs)}"]),
            f"{halves(node.results)} = torch._higher_order_ops.scan({name}, {given})",
        ]

    def _checkpoint(self, node: Node) -> list[str]:
        self.preamble["import torch.utils.checkpoint\n"] = None
        name, lines = self._function(node, 0)
        call = f"torch.utils.checkpoint.checkpoint({name}, use_reentrant=False)"
        return [*lines, _assigned(node.results, call)]

    def _no_grad(self, node: Node) -> list[str]:
        return ["with torch.no_grad():", *indented(self._block(node)[1] or ["pass"])]

    def _item(self, node: Node) -> list[str]:
        ((number,), lines), attrs = self._block(node), node.keywords
        value = f"{node.args[0]}.item()" + f" * {attrs['scale']}" * (attrs["scale"] != 1)
        value += f" + {attrs['shift']}" * bool(attrs["shift"])
        ends = () if attrs["most"] is None else (">= 0", f"<= {attrs['most']}")
        return [f"{number} = {value}", *(f"torch._check({number} {end})" for end in ends), *lines]

    def _flex_attention(self, node: Node) -> list[str]:
        self.preamble[f"import {_FLEX}\n"] = None
        query, key, value = node.reads[:3]
        score, lines = self._function(node, 0, "".join)
        given = f"{query}, {key}, {value}, {score}"
        if len(node.bodies) > 1:
            (mask, more), blocks = self._function(node, 1, "".join), self._fresh("blocks")
            sizes = f"*{query}.shape[:3], {key}.shape[2]"
            lines += [*more, f"{blocks} = {_FLEX}.create_block_mask({mask}, {sizes}, device)"]
            given += f", {blocks}"
        return [*lines, f"{node.target} = {_FLEX}.flex_attention({given})"]

    def _autograd_function(self, node: Node) -> list[str]:
        forward, count = node.bodies[0].program.canonically_named(), len(node.results)
        backward = node.bodies[1].program.canonically_named()
        names, read = backward.input_names, {*backward.users(), *backward.outputs}
        given = [*names[:count], *names[2 * count :]]
        pairs = zip(given, [*forward.outputs, *forward.input_names], strict=True)
        saved = {name: value for name, value in pairs if name in read}
        gradients = [*backward.outputs, *["None"] * (len(node.args) - len(backward.outputs))]
        first = [
            *self.lines(forward.nodes),
            f"ctx.save_for_backward({', '.join(saved.values())})",
            f"return {tuple_source(forward.outputs)}",
        ]
        second = [
            *[_assigned([*saved], "ctx.saved_tensors")] * bool(saved),
            *self.lines(backward.nodes),
            f"return {tuple_source(gradients)}",
        ]
        methods = [
            *("@staticmethod", f"def forward(ctx, {', '.join(forward.input_names)}):"),
            *(*indented(first), ""),
            *("@staticmethod", f"def backward(ctx, {', '.join(names[count : 2 * count])}):"),
            *indented(second),
        ]
        lines = ["class <name>(torch.autograd.Function):", *indented(methods)]
        call = f"{self._defined('Function', lines)}.apply({', '.join(node.reads)})"
        return [_assigned(node.results, call)]

    def _custom_op(self, node: Node) -> list[str]:
        body, tag = node.bodies[0].program.canonically_named(), node.keywords["tag"]
        names, given = body.input_names, node.reads
        written = [names[position] for position in node.written_positions]
        types = [f"Tensor{f'({n}!)' * (n in written)} {n}" for n in names]
        # Whatever layouts it is given, its results then have those that it gave while tracing.
        outputs = [f"{n}.clone(memory_format=torch.contiguous_format)" for n in body.outputs]
        lines = [*self.lines(body.nodes), f"return {', '.join(outputs) or None}"]
        check = []
        if self._checks_strides and tag != "flexible_layout":
            self.preamble[_REQUIRE_STRIDES] = None
            check = ["if strides:", f'    _require_strides("{tag}", [{", ".join(names)}], strides)']
            traced = ", ".join(f"*{name}.stride()" for name in given)
            given = [*given, f"[{traced}] if torch.compiler.is_compiling() else []"]
            names, types = [*names, "strides"], [*types, "SymInt[] strides"]
        returns = ", ".join(["Tensor"] * len(outputs))
        schema = f"({', '.join(types)}) -> {returns if len(outputs) == 1 else f'({returns})'}"
        settings = [f'"fusecheck::<name>", mutates_args={written}, tags=[torch.Tag.{tag}],']
        parameters = ", ".join(names)
        definition = [
            *("@torch.library.custom_op(", *indented([*settings, f'schema="{schema}",']), ")"),
            *(f"def <name>({parameters}):", *indented([*check, *lines]), "", ""),
            *("@<name>.register_fake", f"def _({parameters}):"),
            *indented(lines if outputs else lines[-1:]),
        ]
        call = f"{self._defined('op', definition)}({', '.join(given)})"
        return [f"{', '.join(node.results)} = {call}" if outputs else call]

    def _triton_kernel(self, node: Node) -> list[str]:
        self.preamble["import triton\nimport triton.language as tl\n"] = None
        body = node.bodies[0].program.canonically_named()
        names, target = body.input_names, node.reads[0]
        places = {n: f"{n}_ptr + row * {n}_down + column * {n}_across" for n in names}
        read = (name for name in names if name in (*body.users(), *body.outputs))
        lines = [
            "at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)",
            "row, column = at // width, at % width",
            *(f"{name} = tl.load({places[name]}, mask=at < count)" for name in read),
            *self.lines(body.nodes),
            f"tl.store({places[names[0]]}, {body.outputs[0]}, mask=at < count)",
        ]
        parameters = "".join(f"{name}_ptr, {name}_down, {name}_across, " for name in names)
        head = ["@triton.jit", f"def <name>({parameters}count, width, BLOCK: tl.constexpr):"]
        kernel, count = self._defined("kernel", [*head, *indented(lines)]), f"{target}.numel()"
        given = "".join(f"{name}, {name}.stride(0), {name}.stride(-1), " for name in node.reads)
        return [
            f"{kernel}[(({count} + 127) // 128,)]({given}{count}, {target}.shape[-1], BLOCK=128)"
        ]
