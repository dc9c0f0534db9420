"""Frozen dataclasses to and from JSON, checked against their type hints."""

import dataclasses
import functools
import importlib.metadata
import json
import math
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

from fusecheck.errors import UsageError

Record = TypeVar("Record")

# A hundred calls with literal data fit many times over, and parsing stays under a second or so.
MAX_FILE_BYTES = 32 * 2**20
# Our own documents nest about a dozen deep.
MAX_NESTING = 32
_LINE_WIDTH = 100
_NON_FINITE = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}


def fusecheck_version() -> str:
    """The writer of a file. A plain copy of the sources has no metadata to say."""
    try:
        return importlib.metadata.version("fusecheck")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def encode(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become {"float": "nan"} and the like."""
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
    result: Record = _decode(record, data, where, 0)
    return result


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
    """A user's file as text, whatever its byte-order mark and line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MiB.")
    try:
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_document(
    path: Path, newest_format: int, parse: Callable[[str], Any] = json.loads
) -> dict[str, Any]:
    """The fields of a versioned file, less its `format`."""
    text = read_text(path)
    try:
        data = parse(text)
    except RecursionError:
        raise UsageError(f"{path} nests deeper than the limit of {MAX_NESTING}.") from None
    except ValueError as error:
        raise UsageError(f"{path} is broken: {error}. Mend it or restore it.") from None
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


_hints = functools.cache(typing.get_type_hints)


def _decode(hint: Any, data: Any, where: str, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise UsageError(f"{where[:80]} nests deeper than the limit of {MAX_NESTING}.")
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        if type(data) in parts:
            return data
        hint = next((part for part in parts if _fits(part, data)), hint)
        origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if not _fits(hint, data):
        raise UsageError(f"{where} must be {_describe(hint)}, not {repr(data)[:40]}.")
    if origin is tuple:
        each = [parts[0]] * len(data) if parts[-1] is ... else parts
        return tuple(
            _decode(part, item, f"{where}[{i}]", depth + 1)
            for i, (part, item) in enumerate(zip(each, data, strict=True))
        )
    if origin is dict:
        return {k: _decode(parts[1], v, f"{where}.{k}", depth + 1) for k, v in data.items()}
    if hint is float:
        return _NON_FINITE[data["float"]] if isinstance(data, dict) else data
    if dataclasses.is_dataclass(hint):
        return _decode_fields(hint, data, where, depth)
    return data


def _decode_fields(record: Any, data: dict[str, Any], where: str, depth: int) -> Any:
    hints = _hints(record)
    for key in data.keys() - hints.keys():
        raise UsageError(f"{where} has an unknown field {key[:40]!r}. Use: {', '.join(hints)}.")
    for field in dataclasses.fields(record):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in data:
            raise UsageError(f"{where} lacks the field {field.name!r}. Add it.")
    return record(**{k: _decode(hints[k], v, f"{where}.{k}", depth + 1) for k, v in data.items()})


def _fits(hint: Any, data: Any) -> bool:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    non_finite = isinstance(data, dict) and data in [{"float": name} for name in _NON_FINITE]
    if origin is Literal:
        return data in parts
    if origin is tuple:
        return isinstance(data, list) and (parts[-1] is ... or len(parts) == len(data))
    if origin is dict or dataclasses.is_dataclass(hint):
        return isinstance(data, dict) and not non_finite
    if hint is float:
        return non_finite or type(data) in (int, float)
    return type(data) is hint


def _describe(hint: Any) -> str:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return "one of " + ", ".join(parts)
    if origin is tuple:
        return "a list" if parts[-1] is ... else f"a list of {len(parts)}"
    if origin in (types.UnionType, typing.Union):
        return " or ".join(map(_describe, parts))
    names = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
    return "null" if hint is type(None) else names.get(hint, "a table of fields")
