"""The generic node: a call of an ATen op that has no record, named like "aten.sort.stable".

Its attribute `arguments` is the call's argument list, with {0} for the first operand. `shape` and
`dtype` fill the fields of those names, so that shrinking can change them. `picked` says which of
several returned tensors are the node's results, and `indices` which operands hold integers.
"""

import functools
import re
from collections.abc import Sequence

from fusecheck.ir.case import Node
from fusecheck.ops.record import Op

# from_file is the one op that reaches outside its arguments.
_NAME = re.compile(r"aten\.(?!from_file|__)(?P<packet>\w{1,80})\.(?!__)\w{1,60}", re.ASCII)
_VIEWS = frozenset({"detach", "expand", "reshape", "select", "slice"})
OPTIONAL_ATTRIBUTES = frozenset({"shape", "dtype", "picked", "indices"})

NUMBER = r'(?<![\w{.])-?\d+(?:\.\d+)?(?:e[-+]\d+)?|float\("(?:-?inf|nan)"\)'
_ATOM = (
    rf'(?:\{{(?:\d{{1,4}}|shape|dtype)\}}|{NUMBER}|None|True|False|device|"[A-Za-z_]{{0,20}}"'
    r"|torch\.(?:\w+_format|channels_last(?:_3d)?|strided|bool|(?:u?int|b?float|complex)\d+))"
)
_ARGUMENT = rf"(?:[a-z]\w*=)?(?:{_ATOM}|\[(?:{_ATOM}(?:, {_ATOM})*)?\])"
# case.json is data, so this admits constants and no code.
ARGUMENTS = re.compile(rf"{_ARGUMENT}(?:, {_ARGUMENT})*", re.ASCII)


def is_generic(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


@functools.cache
def generic_op(name: str) -> Op:
    """The record that stands for such an op. Raises KeyError for any other name."""
    if not (match := _NAME.fullmatch(name)):
        raise KeyError(name)
    return Op(
        name,
        f"torch.ops.{name}({{arguments}})",
        family="view" if match["packet"] in _VIEWS else "generic",
        form="",
        rule="",
        weight=0,
        estimated=True,
        spelling_of=f"aten.{match['packet']}",
    )


def call_source(node: Node, operands: Sequence[str], fields: dict[str, str]) -> str:
    """The node as an expression, given its operands and attributes as source."""
    attrs = node.keywords
    call = f"torch.ops.{node.op}({attrs['arguments'].format(*operands, **fields)})"
    if not (picked := attrs.get("picked")):
        return call
    if len(picked) == 1:
        return f"{call}[{picked[0]}]"
    step = picked[1] - picked[0]
    return f"{call}[{picked[0] or ''}:{picked[-1] + 1}{f':{step}' * (step > 1)}]"


def is_slice(picked: Sequence[int]) -> bool:
    """Whether one subscript can pick these results."""
    step = picked[1] - picked[0] if len(picked) > 1 else 1
    return step > 0 and picked[0] >= 0 and [*picked] == [*range(picked[0], picked[-1] + 1, step)]
