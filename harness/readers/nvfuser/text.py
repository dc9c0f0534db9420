"""Finding an nvFuser script in the prose, logs and stack traces of an issue."""

import ast
import re
from dataclasses import dataclass

from fusecheck.errors import UsageError
from fusecheck.readers.source_file import parsed

_RECORDS = re.compile(r"\.(define_tensor|define_scalar|from_pytorch|add_output|ops\.\w+)\(")
_OPENING = re.compile(
    r"(?P<margin>.*?)(def \w+\(\s*fd\b|with [\w.]*FusionDefinition\(|class \w+\()"
)
_CONTINUATION = re.compile(r"[\s#)\]}]|$|(else|elif|except|finally)\b")
_LOOKS_LIKE_CODE = re.compile(r"(def |with |for |[\w, ]+ = |fd\.)(?s:.*)(fd\b|torch\.)|fd\.\w+\(")
_RUNS = re.compile(r"\.(execute|validate)\(")
_LATE_PART = re.compile(r"inputs = |with [\w.]*FusionDefinition\(|([\w, ]+ = )?fd\.(exec|valid)")
_PROSE = "<prose>"


@dataclass(frozen=True)
class _Block:
    """An unindented line and the lines that continue it."""

    first: int
    text: str


def is_nvfuser_script(text: str) -> bool:
    named = re.search(r"FusionDefinition|def nvfuser_fusion\w*\(", text)
    if not (named and _RECORDS.search(text)):
        return False
    # A PyTorch case may quote its nvFuser counterpart in a comment or a docstring.
    tree = parsed(text)
    return isinstance(tree, SyntaxError) or any(
        isinstance(node, ast.Call) and _RECORDS.search(_called_name(node))
        for node in ast.walk(tree)
    )


def _called_name(call: ast.Call) -> str:
    """The last two attributes of what is called, as `_RECORDS` spells them."""
    owner = getattr(call.func, "value", None)
    return f".{getattr(owner, 'attr', '')}.{getattr(call.func, 'attr', '')}("


def script_source(text: str, filename: str) -> str:
    """The script alone, with every line at its old number."""
    if not isinstance(parsed(text), SyntaxError):
        return text
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if opening := _OPENING.match(line):
            blocks = _blocks([_without_margin(other, opening["margin"]) for other in lines])
            anchor = max(i for i, block in enumerate(blocks) if block.first <= number)
            if _RECORDS.search(blocks[anchor].text):
                kept = [""] * len(lines)
                for block in _script_blocks(blocks, anchor, filename):
                    own = block.text.split("\n")
                    kept[block.first : block.first + len(own)] = own
                return "\n".join(kept) + "\n"
    raise UsageError(
        f"{filename} holds no complete nvFuser definition. Paste the script from its "
        "`def nvfuser_fusion_id0(fd)` on, with its indentation."
    )


def _without_margin(line: str, margin: str) -> str:
    """`line` without what a quotation, an indented block or a logger puts before every line."""
    if line.startswith(margin):
        line = line.removeprefix(margin)
        return "" if line.lstrip().startswith(("```", "~~~")) else line
    return "" if line.strip() in ("", margin.strip()) else _PROSE


def _blocks(lines: list[str]) -> list[_Block]:
    starts = [
        number
        for number, line in enumerate(lines)
        if not number or not (_CONTINUATION.match(line) or lines[number - 1].startswith("@"))
    ]
    ends = [*starts[1:], len(lines)]
    return [_Block(a, "\n".join(lines[a:b])) for a, b in zip(starts, ends, strict=True)]


def _script_blocks(blocks: list[_Block], anchor: int, filename: str) -> list[_Block]:
    """The unbroken run of code around the definition, and inputs that follow after some prose."""
    start = anchor
    while start and _is_code(blocks[start - 1]):
        start -= 1
    kept = blocks[start:anchor]
    interrupted = executed = False
    for block in blocks[anchor:]:
        wanted = not interrupted or _LATE_PART.match(block.text)
        if wanted and _is_code(block):
            kept.append(block)
            executed = executed or bool(_RUNS.search(block.text))
            continue
        if executed:
            break
        error = parsed(block.text)
        if wanted and isinstance(error, SyntaxError) and _LOOKS_LIKE_CODE.match(block.text):
            raise UsageError(
                f"{filename}, line {block.first + (error.lineno or 1)}: {error.msg}. "
                "Mend the line, or paste the script again in full."
            )
        interrupted = True
    return kept


def _is_code(block: _Block) -> bool:
    """Whether `block` does something. Prose such as `[name]` or `Note: this` parses too."""
    tree = parsed(block.text)
    return not isinstance(tree, SyntaxError) and not any(
        (isinstance(statement, ast.Expr) and not isinstance(statement.value, ast.Call))
        or (isinstance(statement, ast.AnnAssign) and statement.value is None)
        for statement in tree.body
    )
