"""Programs as PyTorch source: the text that backends compile and repro scripts hold."""

import math
import re
from typing import Any

from fusecheck.ir.case import Attribute, Node, Operand, Program
from fusecheck.ops import OPS
from fusecheck.ops.generic import call_source
from fusecheck.ops.record import SUBSCRIPTS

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
    fields = {name: literal_source(value) for name, value in node.attrs}
    fields |= {name: _subscript(node.keywords) for name in op.fields & SUBSCRIPTS.keys()}
    fields |= {name: f'"{value}"' for name, value in node.attrs if name in op.choices}
    text = op.source.format(*operands, *[_ABSENT] * op.optional, all=", ".join(operands), **fields)
    return re.sub(rf", (keepdim=False|\w+={_ABSENT})", "", text)


def statement_source(node: Node) -> str:
    text = expression_source(node)
    return f"{', '.join(node.results)} = {text}" if node.results else text


def function_source(program: Program, autocast: bool = False) -> str:
    """The source of `f`, which returns a tuple. Factories read a global named `device`."""
    outputs = ", ".join(program.outputs)
    returned = outputs if len(program.outputs) > 1 else f"({outputs}{',' if outputs else ''})"
    body = [*map(statement_source, program.nodes), f"return {returned}"]
    if autocast:
        # Around the call, torch.compile would assume it for the backward pass too. Eager does not.
        body = ["with torch.autocast(device):", *(f"    {line}" for line in body)]
    return f"def f({', '.join(program.input_names)}):\n" + "".join(f"    {line}\n" for line in body)


def _subscript(attrs: dict[str, Any]) -> str:
    if "index" in attrs:
        last = str(attrs["index"])
    else:
        last = f"{attrs['start'] or ''}:{'' if attrs['stop'] is None else attrs['stop']}"
        last += f":{attrs['step']}" if attrs["step"] != 1 else ""
    return ", ".join([*[":"] * attrs["dim"], last])
