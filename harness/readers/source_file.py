"""The Python text of a file as people save it: out of an issue, a chat or a web page."""

import ast
import importlib.util
import re
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path

from fusecheck.errors import UsageError
from fusecheck.ir.codec import FENCE, read_text

_WEB_CHARACTERS = str.maketrans(
    dict.fromkeys("\u00a0\u2002\u2003\u2007\u2009\u202f\u3000", " ")
    | dict.fromkeys("\u200b\u2060\ufeff\x1a", "")
)
_CURLY_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_PYTHON = frozenset({"", "py", "python", "python3"})


def read_source(path: Path) -> str:
    """The file's code, each line at its number. It is valid Python, or may be for nvFuser."""
    text = read_text(path, importlib.util.decode_source)
    for candidate in _readings(text):
        if not isinstance(error := parsed(candidate), SyntaxError):
            return candidate
    if "FusionDefinition" in text:
        return text.translate(_WEB_CHARACTERS)
    assert isinstance(error, SyntaxError)
    place = f"{path}, line {error.lineno}," if error.lineno else str(path)
    raise UsageError(
        f"{place} is not valid Python: {error.msg}. "
        "Mend the code, and put it in a ``` fence if there is other text around it."
    )


def _readings(text: str) -> Iterator[str]:
    """Ways to read `text`, the least changed first, so that valid code keeps its literals."""
    yield text
    text = text.translate(_WEB_CHARACTERS)
    for spelling in (text, text.translate(_CURLY_QUOTES)):
        yield textwrap.dedent(spelling)
        if blocks := _fenced_blocks(spelling):
            # An unlabelled fence beside the code usually holds its output or a traceback.
            code = {n: block for n, block in blocks.items() if not _is_output(block)} or blocks
            lines = [""] * (spelling.count("\n") + 1)
            for first, block in code.items():
                lines[first : first + block.count("\n") + 1] = block.split("\n")
            yield "\n".join(lines).rstrip() + "\n"


def _fenced_blocks(text: str) -> dict[int, str]:
    """The blocks that may be Python, by the index of their first line."""
    lines = text.split("\n")
    fences = [(n, match) for n, line in enumerate(lines) if (match := FENCE.fullmatch(line))]
    ends = [n for n, _ in fences[1::2]] + [len(lines)]
    return {
        start + 1: textwrap.dedent("\n".join(lines[start + 1 : end]))
        for (start, opening), end in zip(fences[::2], ends, strict=False)
        if opening["language"].lower() in _PYTHON
    }


def _is_output(block: str) -> bool:
    return not re.search(r"^(def |class |import |from \S+ import |with |[\w, ]+ = )", block, re.M)


def parsed(text: str) -> ast.Module | SyntaxError:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error) or "it nests too deeply")
