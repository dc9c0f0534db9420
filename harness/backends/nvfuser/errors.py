"""Reading nvFuser's exceptions."""

import re

from fusecheck.backends.messages import normalised, shortened

# Limits that nvFuser states while a definition is built, or before it schedules anything.
REFUSALS = {
    "scan of expanded dimension is not yet implemented": "a scan along an expanded axis",
    "K should be broadcast in both": "a matrix product with one expanded inner axis",
    "Unrecognized enable_option": "an option that this build lacks",
    "correction must be non-negative": "a variance with a negative correction",
}

_ASSERT = re.compile(
    r'INTERNAL ASSERT FAILED at "?(?P<file>[^\s":]+)"?:\d+, please report a bug.*?issues\. ?', re.S
)
_RAISED = re.compile(r"Exception raised from (?P<function>.+?) at (?P<file>[^\s:]+):\d+.*", re.S)
_SEGMENT = re.compile(r"Error from segmentation group \d+: ")
# From the first dump of IR on, a message depends on the program.
_IR = re.compile(
    r"(?:\bT\d+(?:_[gls]|\b)|[?a-z]{1,2}(?:S|V|US|UR|MMA|threadIdx\.\w|blockIdx\.\w)\d+\{|\bidg\{"
    r"|\b[a-z]\d+\b|%kernel|Inputs:|\{).*",
    re.S,
)


def nvfuser_error_identity(message: str) -> tuple[str, str] | None:
    """An error's identity and its text without frames, or None if it is not nvFuser's own."""
    segments = _SEGMENT.split(message)
    message = segments[1] if len(segments) > 1 else message
    raised = _RAISED.search(message)
    if not raised:
        return None
    message = message[: raised.start()].strip()
    file = re.split(r"\b(?:Fuser|csrc|python|pytorch)/", raised["file"])[-1]
    site = f"{file} {raised['function']}"
    headline = _ASSERT.sub("", message)
    if compile_errors := re.findall(r"\berror(?: #?[\w-]+)?: .*", message):
        if "NVRTC" in message:
            message = "\n".join(["CUDA NVRTC compile error", *compile_errors[:4]])
        headline = re.sub(r"\b(?:T|[a-z])\d+\b", "T", compile_errors[0])
    else:
        headline = _IR.sub("", headline)
    shown = _ASSERT.sub(
        lambda m: f"INTERNAL ASSERT FAILED at {m['file'].rpartition('csrc/')[2]}: ", message
    )
    return f"{site}: {normalised(headline)}".strip(": "), f"{shortened(shown)}\nRaised in {site}"
