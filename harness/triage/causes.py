"""A finding's cause: an id for the evidence that it shares with the others that one fix cures.

Ids are stored in known-issue files, so what goes into them is part of that format.
"""

from fusecheck.backends.base import Driver
from fusecheck.ir import damage
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Blame
from fusecheck.ir.signature import BECAUSE, WRONG_DATA, Signature, cause_id
from fusecheck.ir.verdict import Failure
from fusecheck.ops import OPS
from fusecheck.triage.diagnose import diagnosis_of, evident_signature
from fusecheck.triage.features import culprit_nodes, needed_features, op_feature

# The conditions that send a compiler down another path. Other layouts and sizes seldom do.
_TRIGGERS = frozenset({"option:symbolic-sizes", "values:extreme", "any:write"})
_EXPANDED, _SHARED, _LATER_CALL = "layout:expanded", "input:shared-storage", "calls:several"
# These raise for all their callers, so errors that they raise have no place in common.
_ASSERTIONS = frozenset({"baseutils.py check", "__init__.py _check_with"})


def cause_of(
    driver: Driver, signature: Signature, case: Case, failure: Failure, blame: Blame | None
) -> str:
    """The id that findings share when their evidence is the same."""
    shared = cause_parts(driver, signature, case, failure, blame)
    return cause_id(driver.name, *shared) if shared else signature.own_cause


def cause_parts(
    driver: Driver, signature: Signature, case: Case, failure: Failure, blame: Blame | None
) -> tuple[str, ...]:
    """The strongest evidence that there is. Empty if that is the signature alone."""
    if diagnosis := diagnosis_of(driver, evident_signature(driver, failure) or signature):
        return (diagnosis.name,)
    if blame is None:
        return ()
    needs = frozenset(signature.features) or needed_features(case, ())
    symptom, triggers = _symptom(failure), sorted(needs & _TRIGGERS)
    switch = blame.cured_by[0] if blame.cured_by else ""
    if needs >= {_LATER_CALL, _SHARED}:
        # The code of one call was used for another, whatever it computes.
        return _LATER_CALL, _SHARED
    if part := driver.narrow_part(blame):
        return part, symptom, *triggers, *(needs & {_EXPANDED} if switch else ())
    if failure.pattern == damage.AXIS_COLLAPSED:
        return failure.pattern, *(triggers or blame.scheduler.split(",")[:1])
    if switch and failure.kind == "crash":
        return symptom, switch
    if switch and case.options.switches:
        return symptom, switch, *case.options.switches
    if failure.on_device and any(need.endswith(":offset") for need in needs):
        # Any op loads and stores, in any dtype.
        return symptom, blame.scheduler, "offset"
    conditions = [*triggers, *sorted(needs & {_EXPANDED, _SHARED, _LATER_CALL})]
    nodes = culprit_nodes(case, needs)
    culprits = sorted({op_feature(node) for node in nodes})
    if failure.kind == "error":
        site = failure.error.rpartition(BECAUSE)[2].partition(": ")[0]
        place = (*culprits, *conditions) if culprits else (site, *triggers)
        return (symptom, blame.stage, switch, *place) if culprits or site not in _ASSERTIONS else ()
    # A case that needs a dtype passes in float32, so it is not the defect that fails there.
    conditions += sorted(need for need in needs if need.startswith("dtype:"))
    exact = {op_feature(n) for n in nodes if not (OPS[n.op].elementwise and OPS[n.op].ulps)}
    is_gradient = failure.kind == "gradient" and failure.output is None
    if is_gradient and 0 < len(exact) < len(culprits) and not case.options.switches:
        # The backward pass computes a function anew, and any that rounds will do.
        return symptom, blame.stage, "any library function", *sorted(exact), *conditions
    return (symptom, blame.stage, switch, *culprits, *conditions) if culprits else ()


def _symptom(failure: Failure) -> str:
    if failure.kind == "crash":
        return failure.error
    return "wrong data" if failure.kind in WRONG_DATA else failure.kind
