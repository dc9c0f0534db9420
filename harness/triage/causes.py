"""A finding's cause: an id for the evidence that it shares with the others that one fix cures."""

from fusecheck.ir.case import Case
from fusecheck.ir.finding import Blame
from fusecheck.ir.signature import Signature, cause_id


def cause_of(signature: Signature, case: Case, blame: Blame | None) -> str:
    if blame and blame.part in ("pass", "decomposition", "lowering"):
        return cause_id(signature.backend, blame.part, *blame.cured_by)
    return signature.own_cause
