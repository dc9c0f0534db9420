"""The generic node: a call as it is spelled, of any of torch's tensor functions.

Its op is the callee: "torch.split", "torch.nn.functional.embedding", "Tensor.chunk" for a method,
or "aten.sort.stable". Its attribute `arguments` is the argument list. `picked` says which of
several returned tensors are its results, if not all, and `indices` which operands hold indices.
"""

import functools
import re
from collections.abc import Sequence
from typing import Any

from fusecheck.ir.case import Node, Operand, make_node
from fusecheck.ops.arguments import Arguments, Field, parsed_arguments, value_source
from fusecheck.ops.record import Op

NAMESPACES = ("torch", "torch.nn.functional", "torch.special", "torch.linalg", "torch.fft")
GETITEM, SETITEM = "Tensor.__getitem__", "Tensor.__setitem__"
OPTIONAL_ATTRIBUTES = frozenset({"picked", "indices"})

# from_file is the one op that reaches outside its arguments.
_WORD = r"(?!from_file|__)\w{1,80}"
_NAME = re.compile(
    rf"aten\.{_WORD}\.{_WORD}|({'|'.join(map(re.escape, NAMESPACES))}|Tensor)\.{_WORD}"
    r"|Tensor\.__[gs]etitem__",
    re.ASCII,
)
_VIEWS = re.compile(
    r"detach|expand|reshape|view|select|slice|narrow|permute|transpose|(un)?squeeze|chunk|unbind"
    r"|split(_with_sizes)?"
)


def is_generic(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def is_aten(name: str) -> bool:
    return name.startswith("aten.")


def base_name(name: str) -> str:
    """Of any op, as ATen has it: sum for Tensor.sum, and linalg_norm for torch.linalg.norm."""
    parts = name.split(".")
    if len(parts) == 3 and not is_aten(name):
        return "_".join(parts[1:])
    return parts[1] if is_aten(name) else parts[-1]


@functools.cache
def generic_op(name: str) -> Op:
    """The record that stands for such an op. Raises KeyError for any other name."""
    if not is_generic(name):
        raise KeyError(name)
    base = base_name(name)
    return Op(
        name,
        "{arguments}",
        family="view" if _VIEWS.fullmatch(base) else "generic",
        form="",
        rule="",
        weight=0,
        generic=True,
        reads_storage=base.startswith("as_strided"),
        spelling_of=f"aten.{base}" if is_aten(name) else base,
    )


def arguments_of(node: Node) -> Arguments:
    return parsed_arguments(node.keywords["arguments"])


def with_arguments(node: Node, arguments: Arguments, op: str = "") -> Node:
    """The node with these arguments, whose fields stand for its operands or for some of them."""
    kept: list[int] = []

    def renumbered(leaf: Any) -> Any:
        if not isinstance(leaf, Field):
            return leaf
        kept.append(leaf.position)
        return Field(len(kept) - 1)

    def moved(positions: Sequence[int]) -> tuple[int, ...]:
        return tuple(kept.index(position) for position in positions if position in kept)

    attrs: dict[str, Any] = node.keywords | {"arguments": arguments.mapped(renumbered).source()}
    if indices := moved(attrs.pop("indices", ())):
        attrs["indices"] = indices
    args: list[Operand] = [node.args[position] for position in kept]
    made = make_node(node.results, op or node.op, *args, **attrs)
    return made.writing(moved(node.written_positions))


def call_source(node: Node, operands: Sequence[str]) -> str:
    """The node as an expression, or as an assignment to a subscript."""
    positional, keywords = arguments = arguments_of(node)
    if node.op in (GETITEM, SETITEM):
        target, subscript, *stored = positional
        text = f"{value_source(target, operands)}[{_subscript(subscript, operands)}]"
        return " = ".join([text, *(value_source(value, operands) for value in stored)])
    if node.op.startswith("Tensor."):
        rest = Arguments(positional[1:], keywords).source(operands)
        call = f"{value_source(positional[0], operands)}.{base_name(node.op)}({rest})"
    else:
        call = f"{'torch.ops.' * is_aten(node.op)}{node.op}({arguments.source(operands)})"
    if not (picked := node.keywords.get("picked")):
        return call
    if len(picked) == 1:
        return f"{call}[{picked[0]}]"
    step = picked[1] - picked[0]
    return f"{call}[{picked[0] or ''}:{picked[-1] + 1}{f':{step}' * (step > 1)}]"


def _subscript(subscript: Any, operands: Sequence[str]) -> str:
    def item(value: Any) -> str:
        if not isinstance(value, slice):
            return value_source(value, operands)
        ends = value.start, value.stop, value.step
        texts = ("" if end is None else value_source(end, operands) for end in ends)
        return ":".join(texts).removesuffix(":")

    is_several = isinstance(subscript, tuple) and len(subscript) > 1
    return ", ".join(map(item, subscript)) if is_several else item(subscript)


def is_slice(picked: Sequence[int]) -> bool:
    """Whether one subscript can pick these results."""
    step = picked[1] - picked[0] if len(picked) > 1 else 1
    return step > 0 and picked[0] >= 0 and [*picked] == [*range(picked[0], picked[-1] + 1, step)]
