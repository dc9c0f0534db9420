"""A finding's title: the backend, the op, what it does wrong, and when."""

import re
import textwrap
from collections.abc import Sequence

import torch

from fusecheck.ir import damage
from fusecheck.ir.case import Case, Node
from fusecheck.ir.signature import BECAUSE, Signature
from fusecheck.ir.verdict import Failure
from fusecheck.ops import OPS
from fusecheck.ops.pointwise import STAND_INS
from fusecheck.oracle.compare import LAYOUT_CHANGED, OVERRUN, WRONG_DEVICE
from fusecheck.oracle.draws import IMPLAUSIBLE
from fusecheck.oracle.gradients import WRONG_REQUIRES_GRAD
from fusecheck.triage.features import (
    ANY_OP,
    GLUE,
    GRADIENT_LAYOUTS,
    family_feature,
    input_features,
    op_feature,
)

# Of what follows the backend's name.
MAX_TITLE = 90
_EXPANDED = "layout:expanded"
_OTHER_WRITE = "written:by-another-op"
# By the pattern of damage, or else by the kind.
_VERBS = {
    "value": "gives wrong values",
    "shape": "gives the wrong shape",
    "dtype": "gives the wrong dtype",
    "mutation": "leaves wrong values in an input",
    "aliasing": "shares memory wrongly",
    "gradient": "gives a wrong gradient",
    "timeout": "hangs",
    "out-of-memory": "runs out of memory",
    damage.NEVER_WRITTEN: "leaves its output unwritten",
    damage.ALL_ZEROS: "gives all zeros",
    damage.NAN_LOST: "loses a NaN",
    damage.REORDERED: "misplaces its values",
    damage.UNCHANGED: "does not update its target",
    damage.READ_ONLY_CHANGED: "overwrites an input that it only reads",
    damage.OUTSIDE_VIEW: "writes outside its target",
    damage.OUTSIDE_STORAGE: "writes past its storage",
    damage.WITHOUT_GAPS: "ignores its target's strides",
    damage.ROW_MAJOR: "ignores its target's order of axes",
    damage.SHARED: "returns an alias where eager copies",
    damage.NOT_SHARED: "returns a copy where eager aliases",
    IMPLAUSIBLE: "draws numbers that are not random",
    OVERRUN: "returns more than its storage holds",
    LAYOUT_CHANGED: "changes an input's layout",
    WRONG_REQUIRES_GRAD: "gives the wrong requires_grad",
    WRONG_DEVICE: "returns on the wrong device",
}
_FAMILIES = {
    ANY_OP: "any op",
    "any:write": "an in-place op",
    "any:reduction": "a reduction",
    "any:scan": "a scan",
    "any:pointwise": "a pointwise op",
}
# By a feature, or else by its group. The most telling come first.
_CONDITIONS = {
    "hazard:old-value": "when its old value is still needed",
    "input:shared-storage": "when inputs share storage",
    "input:persistent": "on a later step",
    "calls:several": "on a later call",
    "calls:history": "after another program",
    "written:several-inputs": "with two written inputs",
    _OTHER_WRITE: "beside an in-place op",
    "written:offset": "at an offset",
    "written": "on a {} target",
    "layout:offset": "at a storage offset",
    "layout:far": "at a huge offset",
    "layout": "on {} inputs",
    "option:symbolic-sizes": "with symbolic sizes",
    **{name: f"for {layout} output gradients" for name, layout in GRADIENT_LAYOUTS.items()},
    "option:autocast": "under autocast",
    "option": "with {}",
    "dtype:half": "in half precision",
    "dtype:byte": "on 8-bit integers",
    "dtype:integer": "on integers",
    "dtype": "in {}",
    "values": "on extreme values",
    "input:scalar": "with a scalar input",
    "size:large": "on large tensors",
}
_TITLE_OPS = 2
# A longer program was not shrunk, so nothing says which of its ops matter.
_SHRUNK_OPS = 8
# What shrinking puts in the place of any pointwise op.
_STAND_INS = frozenset(f"op:{name}" for name in STAND_INS)
# Glue that is worth naming where no other op will do in its place.
_TELLING_GLUE = frozenset({"op:to", "op:full"})
_SENTENCE_WORDS = 4
# An identity keeps only the start of a long message, so its last word may be a stump.
_CUT_SHORT = 105
_EXCEPTION_NAMES = re.compile(r"^(?:\w+(?:Error|Exception): )+")


def title(case: Case | None, failure: Failure, signature: Signature) -> str:
    text = _statement(case, failure, signature)
    fitted = textwrap.shorten(text, MAX_TITLE, placeholder=" ...", break_on_hyphens=False)
    return f"{signature.backend}: {fitted}"


def _statement(case: Case | None, failure: Failure, signature: Signature) -> str:
    features: list[str] = []
    size = len(case.program.nodes) if case else 0
    if size > (1 if signature.is_provisional else _SHRUNK_OPS):
        subject = f"a program of {size} ops"
    elif case is None:
        subject = "an untraced function"
    else:
        subject = _subject(case.program.nodes, signature.features)
        # An error's signature has no features, but its shrunk case has kept only what it needs.
        features = list(signature.features or sorted(input_features(case)))
        writers = {"in-place", *map(_op_name, case.program.writes)}
        if case.program.writes and failure.kind != "mutation" and not writers & {*subject.split()}:
            features.append(_OTHER_WRITE)
    if failure.kind in ("error", "unsupported"):
        declined = f"is no longer compiled: {failure.error}".removesuffix(": ")
        complaint = _complaint(failure.error) if failure.kind == "error" else declined
        return " ".join([subject, *_conditions(features)[:1], complaint])
    is_damage = failure.kind != "gradient" or failure.pattern == WRONG_REQUIRES_GRAD
    verb = _VERBS.get(failure.pattern * is_damage) or _VERBS.get(failure.kind)
    verb = verb or f"crashes ({textwrap.shorten(failure.error, 36, placeholder=' ...')})"
    if failure.pattern == damage.AXIS_COLLAPSED and _EXPANDED in features:
        verb = "drops an expanded axis"
        features.remove(_EXPANDED)
    text = f"{subject} {'sometimes ' * bool(failure.race)}{verb}"
    for condition in _conditions(features):
        text += f" {condition}" * (len(text) + len(condition) < MAX_TITLE)
    return text


def _subject(nodes: Sequence[Node], features: Sequence[str]) -> str:
    """The last ops that are needed for what they compute, or their family if any will do."""
    needed = [n for n in nodes if op_feature(n) in features and not OPS[n.op].broadcasts]
    if not needed and (family := next((f for f in _FAMILIES if f in features), None)):
        return _FAMILIES[family]
    if not nodes:
        return "a returned input"
    named = needed or [n for n in nodes if not OPS[n.op].broadcasts] or list(nodes)
    if not needed and all(op_feature(n) in _STAND_INS for n in named):
        return _FAMILIES[max(map(family_feature, named))]
    if not all(op_feature(n) in GLUE for n in named):
        glue = GLUE - _TELLING_GLUE.intersection(features)
        named = [n for n in named if op_feature(n) not in glue]
    if len(set(map(_op_name, named))) > _TITLE_OPS:
        named = [n for n in named if not OPS[n.op].is_view] or named
    return " after ".join(list(dict.fromkeys(map(_op_name, named)))[::-1][:_TITLE_OPS])


def _op_name(node: Node) -> str:
    """The op as the case calls it, unless only fusecheck has that name."""
    own = node.op.removeprefix("aten.")
    general = OPS[node.op].spelling_of.removeprefix("aten.")
    return general if general and not hasattr(torch.ops.aten, own) else own


def _conditions(features: list[str]) -> list[str]:
    order, found = list(_CONDITIONS), []
    for feature in features:
        group, _, name = feature.partition(":")
        if (key := feature if feature in _CONDITIONS else group) in _CONDITIONS:
            found.append((order.index(key), _CONDITIONS[key].format(name)))
    # "on expanded inputs on size-1 inputs" reads badly.
    return [text for _, text in sorted(dict(reversed(found)).items())]


def _complaint(error: str) -> str:
    """An error's sentence, or else the function that raised: a bare condition says little."""
    if BECAUSE in error:
        return f"raises: {error.partition(BECAUSE)[2]}"
    place, _, text = error.partition(": ")
    if len(text) >= _CUT_SHORT:
        text = text.rpartition(" ")[0] + " ..."
    if text.startswith("Expected ") and " ." in text:
        text = text.partition(" . ")[2]
    if len(text.split()) >= _SENTENCE_WORDS:
        # The names of exceptions that wrap each other would take up the title.
        return f"raises: {_EXCEPTION_NAMES.sub('', text)}"
    return (
        f"raises in {place.rpartition(' ')[2]}: {text}".rstrip(": ")
        if ": " in error
        else f"raises: {error}"
    )
