"""Bringing the parsed data of an older case.json up to date, one format at a time.

A part of the wrong type is left as it is, so that decoding names it.
"""

from collections.abc import Callable, Iterator
from typing import Any

from fusecheck.ops import USER_PREFIX

Fields = dict[str, Any]

_NOT_ATEN = [
    *("sorted", "integer_matmul", "tensor", "batch_norm_training", "cross_entropy"),
    *(f"{op}_dtype" for op in ("sum", "mean", "prod", "softmax", "cumsum", "cumprod")),
]
# Format 2's names of ops, and those of format 3. Features hold them too, after "op:".
RENAMED_OPS = {f"aten.{name}": name for name in _NOT_ATEN}
_USERS_OPS = {name: USER_PREFIX + name for name in _NOT_ATEN}


def _records(items: object) -> list[Fields]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _cases(case: Fields) -> Iterator[Fields]:
    return iter([case, *_records(case.get("history"))])


def _nodes(case: Fields) -> Iterator[Fields]:
    for program in _records([each.get("program") for each in _cases(case)]):
        yield from _records(program.get("nodes"))


def _from_format_1(case: Fields) -> None:
    for node in _nodes(case):
        if "name" in node:
            name = node.pop("name")
            node |= {"results": [], "written_operand": 0} if name == "" else {"results": [name]}
    for options in _records([each.get("options") for each in _cases(case)]):
        first = ["ordinary-stride-0"] if options.pop("stride_zero_as_ordinary_axis", False) else []
        rest = options.pop("enable", [])
        options["switches"] = first + rest if isinstance(rest, list) else rest


def _from_format_2(case: Fields) -> None:
    for node in _nodes(case):
        if isinstance(op := node.get("op"), str):
            node["op"] = (RENAMED_OPS | _USERS_OPS).get(op.lower(), op)
        attrs = node["attrs"] if isinstance(node.get("attrs"), list) else []
        for attr in attrs:
            match attr:
                case ["arguments", str(text)]:
                    node["attrs"] = _with_fields_filled(text, [a for a in attrs if a is not attr])


def _with_fields_filled(text: str, attrs: list[Any]) -> list[Any]:
    """A generic node's shape and dtype were attributes, and are now among its arguments."""
    kept = []
    for attr in attrs:
        match attr:
            case ["shape", list(shape)]:
                text = text.replace("{shape}", repr(tuple(shape)))
            case ["dtype", str(dtype)]:
                text = text.replace("{dtype}", f"torch.{dtype.lower().removeprefix('torch.')}")
            case _:
                kept.append(attr)
    return [["arguments", text], *kept]


# By the format that each reads. They change the data in place.
MIGRATIONS: dict[int, Callable[[Fields], None]] = {1: _from_format_1, 2: _from_format_2}
