"""The identity of a defect."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from fusecheck.ir.verdict import Failure, Kind

# One defect may spoil an output, an input it is stored in, or a shape further on.
WRONG_DATA = frozenset({"value", "mutation", "shape"})
# Starts the feature that stands in for a case's needs until it has been shrunk.
UNSHRUNK = "unshrunk:"
# Starts the only feature of a failure that needs a user's own code.
AS_WRITTEN = "as-written:"
CAUSE = "cause-"
# Joins the identity of an error that only wraps another to that one's.
BECAUSE = " <- "


@dataclass(frozen=True)
class Signature:
    """What identifies a defect: its error if that is telling, else what its case needs."""

    backend: str
    kind: Kind
    error: str = ""
    features: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        text = "\n".join((self.backend, self.kind, self.error, *sorted(self.features)))
        return f"{self.kind}-{hashlib.sha256(text.encode()).hexdigest()[:10]}"

    @property
    def own_cause(self) -> str:
        """Its cause where no evidence ties it to another signature."""
        return cause_id(self.id)

    @property
    def is_provisional(self) -> bool:
        """Whether it names one unshrunk case, and so no defect."""
        return any(feature.startswith(UNSHRUNK) for feature in self.features)


def cause_id(*evidence: str) -> str:
    return CAUSE + hashlib.sha256("\n".join(evidence).encode()).hexdigest()[:10]


def signature_of(backend: str, failure: Failure, features: Iterable[str] = ()) -> Signature:
    """An exception tells which defect it is. Anything else is known by what it needs."""
    needs = () if failure.kind in ("error", "unsupported") else tuple(sorted(features))
    return Signature(backend, failure.kind, failure.error, needs)


def provisional_signature(backend: str, failure: Failure, label: str) -> Signature:
    """A signature that names one case, even if its failure is an error."""
    return Signature(backend, failure.kind, failure.error, (UNSHRUNK + label,))


def same_symptom(known: Signature | Failure, failure: Failure) -> bool:
    alike = known.kind == failure.kind or {known.kind, failure.kind} <= WRONG_DATA
    # An entry's error may end in a star, which stands for any ending.
    is_open = known.error.endswith("*") and failure.error.startswith(known.error[:-1])
    return alike and (is_open or known.error == failure.error)
