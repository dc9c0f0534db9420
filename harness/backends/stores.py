"""Stores that ignore their target's strides.

The wrong storage itself proves that defect, whichever ops computed the value. So it is told
without a compile, and reported once for each kind of target.
"""

from dataclasses import replace

from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import ROW_MAJOR, WITHOUT_GAPS, Check, Failure, Verdict

_TARGETS = {WITHOUT_GAPS: "written:gapped", ROW_MAJOR: "written:permuted"}


def store_signature(backend: str, failure: Failure) -> Signature | None:
    target = _TARGETS.get(failure.pattern)
    return Signature(backend, "mutation", "", ("any:write", target)) if target else None


def while_it_shows(pattern: str, check: Check) -> Check:
    """Keeps a shrink from leaving the pattern behind."""

    def guarded(case: Case, repeats: int) -> Verdict:
        verdict = check(case, repeats)
        return replace(verdict, failures=tuple(f for f in verdict.failures if f.pattern == pattern))

    return guarded
