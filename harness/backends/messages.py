"""Reducing compilers' error messages to what stays the same from program to program."""

import re
import traceback
from collections.abc import Mapping
from pathlib import PurePath

from fusecheck.ir.signature import BECAUSE

# Long enough to tell asserts apart, short enough to end before most dumps of the program.
_IDENTITY_LENGTH = 110
_SHOWN_LINES = 12
_SHOWN_LINE_LENGTH = 400
_PACKAGE = PurePath(__file__).parents[1]

_VARYING = (
    (re.compile(r"\x1b\[[0-9;]*m"), ""),
    (re.compile(r"(?:/[\w.+-]+){2,}"), "PATH"),
    # Autograd goes on to describe the tensor that was overwritten.
    (re.compile(r"(?<=modified by an inplace operation).*"), ""),
    # A batch puts its member's number before each name.
    (re.compile(r"(?<![a-zA-Z\d])p\d+_(?=[a-z]+\d)"), ""),
    (re.compile(r"0x[0-9a-fA-F]+"), "N"),
    (
        re.compile(
            r"\b(?:b?float|u?int|complex)\d+(?:_t)?\b|\b(?:__)?(?:b?float|half|double|bool)\b"
        ),
        "DTYPE",
    ),
    (re.compile(r"-?\d+(?:\.\d+)?(?:e[+-]?\d+)?"), "N"),
    (re.compile(r"\[[N, ]*\]|\([N, ]+\)|(?<= )\(\)"), "[N]"),
    (re.compile(r"\s+"), " "),
)
_ADVICE = re.compile(
    r"\n+(?:Set TORCH|You can suppress|While executing|Original traceback).*", re.S
)
# Dynamo gives the errors of all meta kernels one headline, and Triton heads each with its place.
_WRAPPERS = (
    re.compile(r"""\n.* with fake tensors: .*?: got \w+\((['"])(?P<inner>.*)\1\)"""),
    re.compile(r"\Aat \d+:\d+:(?s:.*)\n *\^\n(?P<inner>.+)"),
)


def well_formed(text: str) -> str:
    """`text` with its lone surrogates spelt out. A file name that is not UTF-8 leaves such."""
    return text.encode(errors="backslashreplace").decode()


def normalised(message: str) -> str:
    for pattern, replacement in _VARYING:
        message = pattern.sub(replacement, message)
    return well_formed(message.strip()[:_IDENTITY_LENGTH].strip())


def stated_reason(error: BaseException, reasons: Mapping[str, str]) -> str | None:
    """The reason whose key the error's message holds."""
    message = str(error)
    return next((why for text, why in reasons.items() if text in message), None)


def shortened(message: str) -> str:
    lines = [line.rstrip() for line in well_formed(message).strip().splitlines() if line.strip()]
    shown = [
        line if len(line) <= _SHOWN_LINE_LENGTH else line[:_SHOWN_LINE_LENGTH] + " ..."
        for line in lines[:_SHOWN_LINES]
    ]
    return "\n".join(shown + ["..."] * (len(lines) > _SHOWN_LINES))


def python_error_identity(error: BaseException) -> tuple[str, str]:
    """The raising file and function with the normalised message, and the message itself."""
    while inner := getattr(error, "inner_exception", None):
        error = inner
    text = _ADVICE.sub("", str(error)).strip()
    compiler_errors = re.findall(r"\berror: .*", text)
    if compiler_errors and "\n" in text:
        text = "\n".join([text.partition("\n")[0], *compiler_errors[:3]])
    headline = compiler_errors[0] if compiler_errors else text.partition("\n")[0]
    frames = traceback.extract_tb(error.__traceback__)
    named = [frame for frame in frames if _identifies(PurePath(frame.filename))]
    site = f"{PurePath(named[-1].filename).name} {named[-1].name}: " if named else ""
    site, kind = well_formed(site), type(error).__name__
    where = f"\nRaised in {site.removesuffix(': ')}" if site else ""
    identity = f"{site}{kind}: {normalised(headline)}".strip()
    for wrapped in filter(None, (wrapper.search(text) for wrapper in _WRAPPERS)):
        identity += BECAUSE + normalised(wrapped["inner"])
    return identity, shortened(f"{kind}: {text}") + where


def _identifies(file: PurePath) -> bool:
    # Generated modules have hashes for names, and a stored identity must outlive our own names.
    return not re.search(r"[a-z0-9]{30}|^<", file.name) and not file.is_relative_to(_PACKAGE)
