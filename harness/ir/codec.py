"""Frozen dataclasses to and from JSON, checked against their type hints."""

import dataclasses
import functools
import importlib.metadata
import importlib.util
import io
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as schema

from fusecheck.errors import UsageError

Record = TypeVar("Record")

# A hundred calls with literal data fit many times over, and parsing stays under a second or so.
MAX_FILE_BYTES = 32 * 2**20
# Our own documents nest about a dozen deep.
MAX_NESTING = 32
_LINE_WIDTH = 100
_NON_FINITE = [{"float": name} for name in ("nan", "inf", "-inf")]
# A line that opens or closes a block of code in Markdown.
FENCE = re.compile(r"\s*(?:`{3,}|~{3,})\s*(?P<language>[\w+-]*)[^`]*")


def fusecheck_version() -> str:
    """The installed version, or "unknown" in a plain copy of the sources."""
    try:
        return importlib.metadata.version("fusecheck")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def encode(value: Any) -> Any:
    """`value` as JSON's types. NaN and the infinities become {"float": "nan"} and the like."""
    if dataclasses.is_dataclass(value):
        return {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    return value


def decode(record: type[Record], data: Any, where: str) -> Record:
    """Build `record` from parsed data, or raise UsageError naming the field at fault."""
    try:
        return msgspec.convert(_prepared(data, _schema(record), where, 0), record)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        raise UsageError(f"{where}{path.rstrip('`')} is wrong: {problem}.") from None


def dumps(data: Any, indent: str = "") -> str:
    """JSON with one line for whatever fits on one."""
    flat = json.dumps(data, ensure_ascii=False, allow_nan=False)
    inner = indent + " "
    if len(flat) + len(indent) <= _LINE_WIDTH:
        return flat
    if isinstance(data, dict):
        rows = (f"{inner}{json.dumps(key)}: {dumps(item, inner)}" for key, item in data.items())
        return "{\n" + ",\n".join(rows) + f"\n{indent}}}"
    if isinstance(data, list) and isinstance(data[0], dict | list):
        return "[\n" + ",\n".join(inner + dumps(item, inner) for item in data) + f"\n{indent}]"
    return flat


def read_text(path: Path) -> str:
    """A user's file as text, whatever its byte-order mark, `# coding:` line and line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MiB.")
    try:
        return _decoded(raw)
    except (UnicodeError, SyntaxError, LookupError):
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _decoded(raw: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw)).read()
    except UnicodeDecodeError:
        # Python's own reader honours `# coding:`, but knows no UTF-16.
        return importlib.util.decode_source(raw)


def read_document(
    path: Path, newest_format: int, parse: Callable[[str], Any] = json.loads
) -> dict[str, Any]:
    """The fields of a versioned file, less its `format`."""
    return parse_document(read_text(path), path, newest_format, parse)


def parse_document(
    text: str, path: Path | str, newest_format: int, parse: Callable[[str], Any]
) -> dict[str, Any]:
    if not text.strip():
        raise UsageError(f"{path} is empty. Restore it, or remove it.")
    try:
        data = parse(text)
    except RecursionError:
        raise UsageError(f"{path} nests deeper than the limit of {MAX_NESTING}.") from None
    except ValueError as error:
        raise UsageError(f"{path} is broken: {_syntax_problem(text, error)}.") from None
    version = data.pop("format", None) if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise UsageError(
            f"{path} has no whole-number 'format' field, so it is not a fusecheck file. "
            f"This version writes format {newest_format}."
        )
    if version > newest_format:
        raise UsageError(
            f"{path} has format {version}, and this fusecheck reads up to {newest_format}. "
            "Upgrade fusecheck."
        )
    return dict(data)


def _syntax_problem(text: str, error: ValueError) -> str:
    if any(map(FENCE.fullmatch, text.split("\n"))):
        return "it holds a Markdown code fence. Keep only what is between the fence's lines"
    if "\N{NO-BREAK SPACE}" in text:
        return f"{error}. Replace its no-break spaces, as a web page leaves, with plain ones"
    if isinstance(error, json.JSONDecodeError):
        return f"{error}. Mend it; JSON takes no comment, and no comma after a last item"
    return f"{error}. Mend it or restore it"


_schema: Callable[[Any], schema.Type] = functools.cache(schema.type_info)


def _prepared(data: Any, kind: schema.Type, where: str, depth: int) -> Any:
    """`data` as msgspec takes it, with NaN and the infinities as floats.

    Also refuses what msgspec lets a dataclass ignore, and what it refuses without the choices.
    """
    if depth > MAX_NESTING:
        raise UsageError(f"{where[:80]} nests deeper than the limit of {MAX_NESTING}.")
    if isinstance(data, dict) and data in _NON_FINITE:
        return float(data["float"])

    def inner(item: Any, kind: schema.Type, step: str) -> Any:
        return (
            item if type(item) in (int, float) else _prepared(item, kind, where + step, depth + 1)
        )

    for member in kind.types if isinstance(kind, schema.UnionType) else (kind,):
        match member, data:
            case schema.DataclassType(fields=fields), dict():
                kinds = {field.name: field.type for field in fields}
                for key in data.keys() - kinds.keys():
                    raise UsageError(
                        f"{where} has an unknown field {key[:40]!r}. Use: {', '.join(kinds)}."
                    )
                return {key: inner(item, kinds[key], f".{key}") for key, item in data.items()}
            case schema.DictType(value_type=each), dict():
                return {key: inner(item, each, f".{key}") for key, item in data.items()}
            case schema.CollectionType(item_type=each), list():
                return [inner(item, each, f"[{i}]") for i, item in enumerate(data)]
            case schema.TupleType(item_types=parts), list() if len(parts) == len(data):
                return [inner(item, parts[i], f"[{i}]") for i, item in enumerate(data)]
            case ((schema.LiteralType(values=choices) | schema.EnumType(cls=choices)), str()):
                if data not in list(choices):
                    listed = ", ".join(map(str, choices))
                    raise UsageError(f"{where} must be one of {listed}, not {data[:40]!r}.")
    return data
