"""Programs as PyTorch source: the text that backends compile and repro scripts hold."""

import math
import re
from typing import Any

from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Attribute, Node, Operand, Program
from fusecheck.ops import OPS
from fusecheck.ops.generic import call_source
from fusecheck.ops.record import SUBSCRIPTS
from fusecheck.ops.region_source import Printer, indented

# Stands for an optional operand that a node leaves out, until its keyword is removed.
_ABSENT = "<absent>"


def literal_source(value: Attribute | complex) -> str:
    if isinstance(value, str):
        return f"torch.{value}"
    if isinstance(value, complex):
        return f"complex({literal_source(value.real)}, {literal_source(value.imag)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value)


def operand_source(operand: Operand) -> str:
    return operand if isinstance(operand, str) else literal_source(operand)


def expression_source(node: Node) -> str:
    op = OPS[node.op]
    operands = [operand_source(arg) for arg in node.args]
    if op.generic:
        return call_source(node, operands)
    if op.bodies:
        raise InvalidCase(f"{op.name} is no expression")
    fields = {name: literal_source(value) for name, value in node.attrs}
    fields |= {name: _subscript(node.keywords) for name in op.fields & SUBSCRIPTS.keys()}
    fields |= {name: f'"{value}"' for name, value in node.attrs if name in op.choices}
    text = op.source.format(*operands, *[_ABSENT] * op.optional, all=", ".join(operands), **fields)
    return re.sub(rf", (keepdim=False|\w+={_ABSENT})", "", text)


def statement_source(node: Node) -> str:
    if node.bodies:
        return "\n".join(Printer(Program((), (node,), ()), statement_source).lines([node]))
    text = expression_source(node)
    return f"{', '.join(node.results)} = {text}" if node.results else text


def function_source(
    program: Program, autocast: bool = False, *, checks_strides: bool = False, name: str = "f"
) -> str:
    """The source of `f`, which returns a tuple, after the definitions that its regions need.

    Factories read a global named `device`. `checks_strides` is for a compiler that promises custom
    ops the layouts that their tags ask for.
    """
    printer, outputs = (
        Printer(program, statement_source, checks_strides),
        ", ".join(program.outputs),
    )
    returned = outputs if len(program.outputs) > 1 else f"({outputs}{',' if outputs else ''})"
    body = [*printer.lines(program.nodes), f"return {returned}"]
    if autocast:
        # Around the call, torch.compile would assume it for the backward pass too. Eager does not.
        body = ["with torch.autocast(device):", *indented(body)]
    lines = [f"def {name}({', '.join(program.input_names)}):", *indented(body)]
    return "\n\n".join([*printer.preamble, "".join(f"{line}\n" for line in lines)])


def _subscript(attrs: dict[str, Any]) -> str:
    if "index" in attrs:
        last = str(attrs["index"])
    else:
        last = f"{attrs['start'] or ''}:{'' if attrs['stop'] is None else attrs['stop']}"
        last += f":{attrs['step']}" if attrs["step"] != 1 else ""
    return ", ".join([*[":"] * attrs["dim"], last])
