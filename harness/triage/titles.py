"""A finding's one-line title."""

from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Failure
from fusecheck.oracle.compare import OVERRUN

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
    "size": "{} tensors",
    "calls": "an earlier call",
    "input": "{} input",
    "option": "{}",
    "hazard": "{} hazard",
}
_TITLE_OPS = 4
_SENTENCE_WORDS = 5
# An identity keeps only the start of a long message, so its last word may be a stump.
_CUT_SHORT = 105


def _gist(error: str) -> str:
    """The place, and an assert's sentence rather than its condition, ending on a whole word."""
    place, colon, text = error.partition(": ")
    if len(text) >= _CUT_SHORT:
        text = text.rpartition(" ")[0] + " ..."
    sentence = text.partition(" . ")[2]
    text = sentence if len(sentence.split()) >= _SENTENCE_WORDS else text
    return place + colon + text.removesuffix(" .")


def title(case: Case | None, failure: Failure, signature: Signature) -> str:
    ops = list(dict.fromkeys(node.op for node in case.program.nodes)) if case else []
    subject = " + ".join(ops[:_TITLE_OPS]) + (" + ..." if len(ops) > _TITLE_OPS else "")
    subject = subject or ("a returned input" if case else "a function as written")
    if failure.kind == "error":
        return f"Error from {subject}: {_gist(failure.error)}"
    symptom = _SYMPTOMS.get(failure.kind) or f"Crash ({failure.error[:40]})"
    symptom = "An output beyond its storage" if failure.pattern == OVERRUN else symptom
    unsaid = ("race", "medium") if "size:large" in signature.features else ("race",)
    conditions = [
        "two written inputs" if name == "several-inputs" else _CONDITIONS[group].format(name)
        for group, _, name in (feature.partition(":") for feature in signature.features)
        if group in _CONDITIONS and name not in unsaid
    ]
    text = f"{symptom}{' (a race)' * bool(failure.race)} from {subject}"
    return text + (f" with {', '.join(conditions)}" if conditions else "")
