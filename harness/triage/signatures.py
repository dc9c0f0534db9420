"""The signature of a shrunk case, and whether that is the signature of a defect on record."""

from fusecheck.ir.signature import Signature, same_symptom, signature_of
from fusecheck.reduce.shrink import Shrunk
from fusecheck.triage.features import (
    ANY_OP,
    FINE_FEATURES,
    PARTICULAR_DATA,
    SEVERAL_OPS,
    count_features,
    fine_features,
    has_particular_data,
    input_features,
    needed_features,
    node_features,
)

# What a shrunk case may keep by accident: glue between the ops that matter.
_INCIDENTAL = frozenset(
    {
        *("any:pointwise", "op:clone", "op:copy", "op:to", "op:full", "op:unsqueeze", "op:squeeze"),
        *("layout:size-1", "layout:0-dim", "layout:odd-size-1-stride", "output:input"),
        *("size:medium", ANY_OP, SEVERAL_OPS, *FINE_FEATURES),
    }
)
# A signature with none of these would fit too many defects.
_TELLING = ("input:shared", "calls:several", "written:", "values:", "layout:", "dtype:", "any:")
_VAGUE = frozenset({"layout:empty", "layout:far", "written:several-inputs", *_INCIDENTAL})


def shrunk_signature(backend: str, shrunk: Shrunk) -> Signature:
    needs = _needs(shrunk)
    if not any(f.startswith("op:") or (f.startswith(_TELLING) and f not in _VAGUE) for f in needs):
        needs |= fine_features(shrunk.case, shrunk.failure)
    return signature_of(backend, shrunk.failure, needs)


def _needs(shrunk: Shrunk) -> frozenset[str]:
    if shrunk.any_op:
        return frozenset({ANY_OP, *input_features(shrunk.case)})
    return needed_features(shrunk.case, shrunk.interchangeable)


def needs_just(shrunk: Shrunk, signature: Signature) -> bool:
    """Whether the case needs all that the signature names, and no more."""
    if not (signature.features and same_symptom(signature, shrunk.failure)):
        return False
    needed = _needs(shrunk) | fine_features(shrunk.case, shrunk.failure)
    held = count_features(shrunk.case).union(*map(node_features, shrunk.case.program.nodes))
    held.update([PARTICULAR_DATA] * has_particular_data(shrunk.case))
    named = frozenset(signature.features)
    return named <= needed | held and needed - named <= _INCIDENTAL
