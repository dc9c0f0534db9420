"""Stores that ignore their target's strides.

The wrong storage itself proves that defect, whichever ops computed the value. So it is told
without a compile, and reported once for each kind of target.
"""

from dataclasses import replace

from fusecheck.backends.diagnosis import Diagnosis
from fusecheck.ir import damage
from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Check, Failure, Verdict

_FEATURES = {
    damage.WITHOUT_GAPS: ("any:write", "written:gapped"),
    damage.ROW_MAJOR: ("any:write", "written:permuted"),
}


class WrongStrideStore(Diagnosis):
    name = "wrong-stride store"

    def evident(self, backend: str, failure: Failure) -> Signature | None:
        features = _FEATURES.get(failure.pattern)
        return Signature(backend, "mutation", "", features) if features else None

    def claims(self, signature: Signature) -> bool:
        return signature.features in _FEATURES.values()

    def preserving(self, check: Check, failure: Failure) -> Check:
        def guarded(case: Case, repeats: int) -> Verdict:
            verdict = check(case, repeats)
            alike = tuple(other for other in verdict.failures if other.pattern == failure.pattern)
            return replace(verdict, failures=alike)

        return guarded
