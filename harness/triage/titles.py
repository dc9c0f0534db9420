"""A finding's one-line title."""

from fusecheck.ir.case import Case
from fusecheck.ir.finding import Signature
from fusecheck.ir.verdict import Failure

_SYMPTOMS = {
    "value": "Wrong values",
    "shape": "Wrong shape",
    "dtype": "Wrong dtype",
    "mutation": "Wrong input afterwards",
    "aliasing": "Wrong aliasing",
    "timeout": "Hang",
}
_CONDITIONS = {
    "layout": "{} input",
    "written": "{} target",
    "dtype": "{}",
    "values": "extreme values",
    "size": "large tensors",
    "calls": "an earlier call",
    "input": "{} input",
    "option": "{}",
    "hazard": "{} hazard",
}
_TITLE_OPS = 4


def title(case: Case | None, failure: Failure, signature: Signature) -> str:
    ops = list(dict.fromkeys(node.op for node in case.program.nodes)) if case else []
    subject = " + ".join(ops[:_TITLE_OPS]) + (" + ..." if len(ops) > _TITLE_OPS else "")
    subject = subject or ("a returned input" if case else "a function as written")
    if failure.kind == "error":
        return f"Error from {subject}: {failure.error}"[:200]
    symptom = _SYMPTOMS.get(failure.kind) or f"Crash ({failure.error[:40]})"
    conditions = [
        "two written inputs" if name == "several-inputs" else _CONDITIONS[group].format(name)
        for group, _, name in (feature.partition(":") for feature in signature.features)
        if group in _CONDITIONS and name != "race"
    ]
    text = f"{symptom}{' (a race)' * bool(failure.race)} from {subject}"
    return text + (f" with {', '.join(conditions)}" if conditions else "")
