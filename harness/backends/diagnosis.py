"""Diagnoses: tests by which a backend tells a whole class of defects without shrinking."""

from collections.abc import Callable, Collection

from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Check, FailedCase, Failure, Verdict


class Diagnosis:
    """Subclass it, override `evident` or `test`, and list it in the driver's `diagnoses`."""

    # Stored as part of its findings' cause.
    name: str
    # Shown with each finding of the class.
    note = ""
    # For a class that no subgraph describes: rewrites a case to stay clear of it, or raises
    # InvalidCase if it is clear.
    cure: Callable[[Case], Case] | None = None

    def evident(self, backend: str, failure: Failure) -> Signature | None:
        """The class's signature, if the failure alone proves it."""
        return None

    def test(
        self,
        backend: str,
        failed: FailedCase,
        check: Callable[[Case], Verdict],
        known: Collection[Signature],
    ) -> Signature | FailedCase:
        """The class's signature, if further compiles prove it. Or else what is left to explain."""
        return failed

    def claims(self, signature: Signature) -> bool:
        """Whether `signature` is one that this diagnosis gives."""
        raise NotImplementedError

    def preserving(self, check: Check, failure: Failure) -> Check:
        """`check`, passing only on failures that are still of the class, to shrink with."""
        raise NotImplementedError
