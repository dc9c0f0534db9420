"""Cases as a history stores them: the text of a case.json, compressed."""

import hashlib
import zlib

from fusecheck.errors import UsageError
from fusecheck.ir.case import Case
from fusecheck.ops.casefile import case_json, parse_case


def packed(case: Case) -> bytes:
    return zlib.compress(case_json(case).encode())


def unpacked(data: bytes) -> Case | None:
    """None if this run cannot read the case, as when it uses an op that was not imported."""
    try:
        return parse_case(zlib.decompress(data).decode(), "the history")
    except (UsageError, zlib.error):
        return None


def key_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
