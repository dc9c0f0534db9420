"""Reading and writing case.json."""

import contextlib
import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from fusecheck.errors import UsageError
from fusecheck.ir import codec
from fusecheck.ir.case import Case, Input, Node, Program, Storage
from fusecheck.ir.dtypes import ITEM_SIZES
from fusecheck.ops import OPS
from fusecheck.ops.migrations import MIGRATIONS
from fusecheck.ops.validation import MAX_CALLS, require_case, validate_case
from fusecheck.ops.vocabulary import listed_spelling
from fusecheck.storage import replace_text

FORMAT = 3
_RARE = ("bodies", "persistent", "source")

_Typed = TypeVar("_Typed", Input, Storage)


def case_json(case: Case) -> str:
    return codec.dumps({"format": FORMAT, **_without_unused(codec.encode(case))}) + "\n"


def _without_unused(data: Any) -> Any:
    """Without the fields that few nodes and inputs need, so that most fit on one line."""
    if isinstance(data, dict):
        kept = (key for key, item in data.items() if item or key not in _RARE)
        return {key: _without_unused(data[key]) for key in kept}
    is_of_records = isinstance(data, list) and data and isinstance(data[0], dict)
    return list(map(_without_unused, data)) if is_of_records else data


def case_digest(case: Case) -> str:
    """Twelve hex digits that are the same for cases that differ only in the names of values."""
    named = replace(case, program=case.program.canonically_named())
    return hashlib.sha256(msgspec.msgpack.encode(named)).hexdigest()[:12]


def save_case(case: Case, path: Path | str) -> None:
    """Write a case.json, which `fusecheck replay` and `fusecheck check` take."""
    require_case(case)
    replace_text(Path(path), case_json(case))


def load_case(path: Path | str) -> Case:
    """Read a case.json. Raises UsageError if it is broken, too new or over a limit."""
    return parse_case(codec.read_text(Path(path)), path)


def parse_case(text: str, path: Path | str) -> Case:
    _refuse_too_many_calls(text, path)
    data = codec.parse_document(text, path, FORMAT, _parse)["document"]
    for version in range(data.pop("format"), FORMAT):
        MIGRATIONS[version](data)
    try:
        case = _respelled(codec.decode(Case, data, "case"))
        validate_case(case)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return case


class _Outline(msgspec.Struct):
    """A case whose calls are left as text, so that counting them costs next to nothing."""

    calls: tuple[msgspec.Raw, ...] = ()
    history: "tuple[_Outline, ...]" = ()


def _refuse_too_many_calls(text: str, path: Path | str) -> None:
    # Whatever else is wrong with the text, the full reading names it.
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        outline = msgspec.json.decode(text, type=_Outline)
        most = max(len(case.calls) for case in (outline, *outline.history))
        if most > MAX_CALLS:
            raise UsageError(f"{path}: a case needs 1 to {MAX_CALLS} calls, not {most}.")


def _parse(text: str) -> Any:
    """The document beside its format, which read_document checks and then removes."""
    data = json.loads(text)
    return {"format": data.get("format"), "document": data} if isinstance(data, dict) else data


def _respelled(case: Case) -> Case:
    """The case with its ops and dtypes spelled as we list them."""

    def typed(record: _Typed) -> _Typed:
        return replace(record, dtype=listed_spelling(record.dtype, ITEM_SIZES))

    def respelled(node: Node) -> Node:
        # No "aten." is added: a plain name may be a user's op whose --import was forgotten.
        op = node.op.lower() if node.op.lower() in OPS else node.op
        attrs = (
            (k, listed_spelling(v, ITEM_SIZES) if k == "dtype" and type(v) is str else v)
            for k, v in node.attrs
        )
        bodies = (replace(body, nodes=tuple(map(respelled, body.nodes))) for body in node.bodies)
        return replace(node, op=op, attrs=tuple(attrs), bodies=tuple(bodies))

    inputs, nodes = map(typed, case.program.inputs), map(respelled, case.program.nodes)
    return Case(
        Program(tuple(inputs), tuple(nodes), case.program.outputs),
        tuple(replace(call, storages=tuple(map(typed, call.storages))) for call in case.calls),
        case.options,
        tuple(map(_respelled, case.history)),
    )
