"""Frozen dataclasses to and from JSON, checked against their type hints."""

import dataclasses
import functools
import importlib.metadata
import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import msgspec

from fusecheck.errors import UsageError

Record = TypeVar("Record")

# A hundred calls with literal data fit many times over, and parsing stays under a second or so.
MAX_FILE_BYTES = 32 * 2**20
# Of records within records. Our own go half as deep.
MAX_NESTING = 16
_LINE_WIDTH = 100
_NON_FINITE = {name: {"float": repr(float(name))} for name in ("NaN", "Infinity", "-Infinity")}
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
    return json.loads(json.dumps(msgspec.to_builtins(value)), parse_constant=_NON_FINITE.get)


def decode(record: type[Record], data: Any, where: str) -> Record:
    """Build `record` from parsed data, or raise UsageError naming the field at fault."""
    try:
        data = json.loads(json.dumps(data, default=str), object_hook=_number_or_fields)
        msgspec.convert(data, _strict(cast(Any, record), 0))
        return msgspec.convert(data, record)
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        problem, path = (*str(error).rsplit(" - at `$", 1), "")[:2]
        if isinstance(error, RecursionError) or path.count(".") >= MAX_NESTING:
            raise UsageError(f"{where} nests deeper than the limit of {MAX_NESTING}.") from None
        is_name = problem.startswith(("Invalid enum value", "Object contains unknown field"))
        advice = f" Use: {', '.join(_names_at(record, path))}." if is_name else ""
        raise UsageError(f"{where}{path[:-1]} is wrong: {problem[:200]}.{advice}") from None


def _number_or_fields(fields: dict[str, Any]) -> Any:
    return float(fields["float"]) if fields in _NON_FINITE.values() else fields


_hints: Callable[[Any], dict[str, Any]] = functools.cache(get_type_hints)


@functools.cache
def _strict(hint: Any, depth: int) -> Any:
    """`hint` with a Struct for each dataclass, as only a Struct can refuse unknown fields."""
    if depth > MAX_NESTING:
        return None
    if dataclasses.is_dataclass(hint):
        fields = [(name, _strict(part, depth + 1), None) for name, part in _hints(hint).items()]
        return msgspec.defstruct("Record", fields, forbid_unknown_fields=True)
    origin: Any = Union if isinstance(hint, UnionType) else get_origin(hint)
    parts = (_strict(part, depth) for part in get_args(hint))
    return hint if origin in (None, Literal) else origin[tuple(parts)]


def _names_at(hint: Any, path: str) -> list[str]:
    """The fields or the choices that are allowed at `path`. msgspec's errors do not list them."""
    if isinstance(hint, str):
        return [hint]
    if not dataclasses.is_dataclass(hint):
        return [name for part in get_args(hint) for name in _names_at(part, path)]
    step = re.search(r"\.(\w+)(.*)", path)
    return _names_at(_hints(hint)[step[1]], step[2]) if step else list(_hints(hint))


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


def _utf_8(raw: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(raw), "utf-8-sig").read()


def read_text(path: Path, reader: Callable[[bytes], str] = _utf_8) -> str:
    """A user's file as text, with plain line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MiB.")
    # Without its byte-order mark, UTF-16 would pass for UTF-8 with many NULs.
    if (wide := json.detect_encoding(raw)[:6].upper()) in ("UTF-16", "UTF-32"):
        raise UsageError(f"{path} is {wide} text. Save it as UTF-8.")
    try:
        return reader(raw)
    except (UnicodeError, SyntaxError, LookupError) as error:
        raise UsageError(f"cannot read {path} as text: {error}. Save it as UTF-8.") from None


def read_document(
    path: Path, newest_format: int, parse: Callable[[str], Any] = json.loads
) -> dict[str, Any]:
    """The fields of a versioned file, less its `format`."""
    return parse_document(read_text(path), path, newest_format, parse)


def parse_document(
    text: str, path: Path | str, newest_format: int, parse: Callable[[str], Any]
) -> dict[str, Any]:
    return parse_versioned(text, path, newest_format, parse)[1]


def parse_versioned(
    text: str, path: Path | str, newest_format: int, parse: Callable[[str], Any]
) -> tuple[int, dict[str, Any]]:
    """A file's format, and its other fields."""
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
    return version, dict(data)


def _syntax_problem(text: str, error: ValueError) -> str:
    if any(map(FENCE.fullmatch, text.split("\n"))):
        return "it holds a Markdown code fence. Keep only what is between the fence's lines"
    if "\N{NO-BREAK SPACE}" in text:
        return f"{error}. Replace its no-break spaces, as a web page leaves, with plain ones"
    if isinstance(error, json.JSONDecodeError):
        return f"{error}. Mend it; JSON takes no comment, and no comma after a last item"
    return f"{error}. Mend it or restore it"
