"""Making any text safe and short enough to show."""

import re

# Keeps a page of compiler output readable, and an issue within GitHub's 65,536 characters.
MAX_MESSAGE = 6000

_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Controls, line separators, marks that reorder text, lone surrogates and non-characters.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_WEB_ADDRESS = re.compile(r"https?://[\w.~:/?#@!$&*+,;=%()-]+", re.ASCII | re.IGNORECASE)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """`text` without terminal colours, and with what cannot be shown or encoded spelt out."""
    plain = _TERMINAL_ESCAPE.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], plain)


def clipped(text: str, limit: int = MAX_MESSAGE) -> str:
    """`text` without its middle, since compilers put the cause first or last."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


def is_web_address(text: str) -> bool:
    return _WEB_ADDRESS.fullmatch(text) is not None


def string_literal(text: str, opening: str = "") -> str:
    """A string that keeps its lines, and that no text can end early."""
    lines = ["".join(map(_escaped, line)) for line in text.split("\n")]
    body = re.sub(r"'(?='|$)", r"\\'", "\n".join(lines))
    return "'''" + "\\\n" * bool(opening) + body + "'''"


def _escaped(character: str) -> str:
    return character if character.isprintable() and character != "\\" else ascii(character)[1:-1]
