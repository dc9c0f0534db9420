"""What a search showed, in words: its table, its findings and its verdict."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

from fusecheck.backends.messages import normalised
from fusecheck.check.kernel.judge import Judge
from fusecheck.check.kernel.repro import elements_source
from fusecheck.check.kernel.runner import Runner
from fusecheck.check.kernel.schedule import Changes
from fusecheck.check.kernel.search import JUDGED, Search
from fusecheck.check.kernel.shrink import Defect
from fusecheck.check.kernel.trial import OUTPUT_GRADIENT, Member, Plan, Status, Trial
from fusecheck.eager.arguments import dtype_name
from fusecheck.ir import damage
from fusecheck.ir.finding import Outcome
from fusecheck.report.text import counted, printable

_LEAST_RIGHT = 20
# Of the layouts and sizes that were tried alone.
_LEAST_ACCEPTED = 0.1
_WORDS: dict[Status, str] = {
    "wrong": "WRONG",
    "right": "right",
    "refused": "refused",
    "fell back": "fell back",
    "differs": "differs",
    "slow": "skipped",
}
_ROWS = ("layout", "size", "dtype", "values", "call")


def title_of(defect: Defect, plan: Plan) -> str:
    failure = defect.failure
    what = {"crash": "Crashes", "timeout": "Hangs"}.get(failure.kind, "Wrong")
    if failure.kind == "mutation" and not (failure.wrong and not failure.pattern):
        what = "Overwrites " + (failure.value or "other memory")
    if failure.kind == "gradient":
        what = "Wrong gradient"
    needs = [change for change in defect.needs if change.target not in defect.unequal]
    conditions = [f"{'when ' * bool(c.target)}{'in ' * (c.aspect == 'dtype')}{c}" for c in needs]
    conditions += [f"when {' differs from '.join(defect.unequal)}"] * bool(defect.unequal)
    otherwise = "on inputs like the example" if defect.trial.seed else "on the example"
    otherwise += ", made smaller" * bool(plan.example.changes)
    title = f"{what} {' and '.join(conditions) or otherwise}"
    return title + ", with gradients" * defect.needs_gradients


def _described(judge: Judge, plan: Plan, trial: Trial) -> list[str]:
    lines = []
    for name, x in judge.inputs.call(plan, trial).tensors.items():
        facts = f"{dtype_name(x.values.dtype)}{list(x.values.shape)}, strides {list(x.strides)}"
        facts += f", offset {x.offset}" * bool(x.offset)
        elements = elements_source(x.values.flatten()[:32])
        lines.append(textwrap.shorten(f"{name}: {facts}: {elements}", 98, placeholder=" ..."))
    return lines


def input_lines(defect: Defect, runner: Runner) -> list[str]:
    return [] if runner.is_spent else list(runner.ask(_described, runner.plan, defect.trial))


def details_of(defect: Defect, runner: Runner) -> list[str]:
    """The input, and what is wrong."""
    failure = defect.failure
    lines = [*input_lines(defect, runner), failure.message]
    for element in failure.elements[:2]:
        bound = f" (from {element.low} to {element.high})" * (element.low != element.high)
        lines.append(
            f"at {list(element.index)}: got {element.got}, expected {element.expected}{bound}"
        )
    if failure.pattern == damage.READ_ONLY_CHANGED:
        lines.append("If that is by design, list the input in SCRATCH.")
    if defect.unequal:
        lines.append("If they must be equal, assert that in the kernel or state a precondition.")
    if defect.confirmed is False:
        lines.append("It did not fail again in a fresh process.")
    return [printable(line) for line in lines]


def rows_of(search: Search) -> dict[str, dict[Status, list[str]]]:
    """For each thing that was varied alone, its values by what came of them."""
    tried: dict[tuple[str, Any], dict[Changes, Status]] = {}
    for changes, outcome in sorted(search.alone.items(), key=lambda item: _place(item[0])):
        aspect, target, value = changes[0]
        row = " = ".join(change.target for change in changes) if aspect == "size" else aspect
        row = "output gradient" if target == OUTPUT_GRADIENT else row
        if outcome.status in _WORDS:
            tried.setdefault((row, value), {})[changes] = outcome.status
    rows: dict[str, dict[Status, list[str]]] = {}
    for (row, value), statuses in tried.items():
        for status in dict.fromkeys(statuses.values()):
            names = [c[0].target for c in statuses if len(c) == 1 and statuses[c] == status]
            # Inputs are named only where they fare differently.
            which = f" ({', '.join(names) or 'all at once'})" * (len({*statuses.values()}) > 1)
            rows.setdefault(row, {}).setdefault(status, []).append(f"{value}{which}")
    return rows


def _place(changes: Changes) -> tuple[Any, ...]:
    aspect, target, value = changes[0]
    within = (len(changes), target, value) if aspect == "size" else (target == OUTPUT_GRADIENT,)
    return _ROWS.index(aspect), *within


def table_lines(search: Search) -> list[str]:
    rows = {"example": {search.example.status: [""]}} if search.example else {}
    rows |= rows_of(search)
    rows["mixtures"] = {status: [f"{count:,}"] for status, count in search.mixed.items()}
    width, lines = max(map(len, rows)) + 2, []
    for row, cells in rows.items():
        for place, status in enumerate(status for status in _WORDS if status in cells):
            start = f"{row * (not place):{width}}{_WORDS[status]:11}"
            listed = ", ".join(each.replace(" ", "\0") for each in cells[status])
            text = textwrap.fill(
                listed, 100, initial_indent=start, subsequent_indent=" " * len(start)
            )
            lines += (text or start).replace("\0", " ").rstrip().split("\n")
    return [printable(line) for line in lines]


def remarks_of(search: Search) -> Iterator[str]:
    plan = search.plan
    for size in plan.sizes:
        if size.members[1:]:
            yield f"Varied together: {', '.join(map(str, size.members))}."
    free = plan.lengths(Trial())
    axes = (Member(name, axis) for name, shape in plan.shapes.items() for axis in range(len(shape)))
    if fixed := [str(member) for member in axes if member[:2] not in free]:
        yield f"Not varied, being 1, pinned or fixed by the reference: {', '.join(fixed)}."
    if constant := ", ".join(plan.constant):
        yield (
            f"All elements of {constant} are equal and stay so, which can hide a kernel that "
            "ignores or misreads them. Give them values that differ."
        )
    if search.example is None and plan.example.changes:
        yield "The example is too large to check at its own sizes."
    outcomes = [search.usual, *search.alone.values()]
    reasons = [each.reason for each in outcomes if each.status == "refused"]
    for alike, count in Counter(map(normalised, reasons)).most_common(3):
        first = next(reason for reason in reasons if normalised(reason) == alike)
        yield f"Refused {counted(count, 'time')}, as with {first[:200]}"
    if search.counts["differs"] and search.usual.status == "right":
        yield "It differs on NaN or infinite inputs. NON_FINITE = True makes that a finding."
    yield (
        "Gradients were compared."
        if plan.has_gradients
        else "No input requires grad, so no gradient was compared."
    )


def doubts_of(search: Search) -> Iterator[str]:
    """Why a lack of findings is no pass."""
    example = search.example or search.usual
    if example.status == "refused":
        yield f"The kernel raises on the example: {example.reason}."
    elif example.status == "fell back":
        yield "On the example the kernel only calls the reference, so none of its own code ran."
    elif example.status != "right":
        yield f"The example was not checked: {example.reason or 'it took too long'}."
    if search.usual.vague:
        yield (
            f"Rounding allows almost any result in {search.usual.vague}. Use a smaller or better "
            "conditioned example."
        )
    shaped = [o.status for c, o in search.alone.items() if c[0].aspect in ("layout", "size")]
    tried = sum(status in JUDGED for status in shaped)
    if example.status == "right" and shaped.count("right") < _LEAST_ACCEPTED * tried:
        yield (
            f"The kernel took only {shaped.count('right')} of {tried} other layouts and sizes. If "
            "it is meant for no others, pin the sizes or state a precondition."
        )
    for dtype in search.plan.dtypes:
        for changes, outcome in search.alone.items():
            if changes[0] == ("dtype", "", dtype) and outcome.status != "right":
                yield f"{dtype} is listed but was not checked: {outcome.reason or outcome.status}."
    if unmatched := ", ".join(search.plan.unmatched):
        yield (
            f"The gradients of {unmatched} were not compared, as the kernel has no such weights. "
            "Name them alike in both modules, pass them as inputs, or freeze them."
        )
    if search.losses:
        lost = counted(len(search.losses), "input")
        yield f"For {lost} the process died outside the kernel, first with {search.losses[0]}."
    if search.untried:
        yield f"The budget left {len(search.untried)} basic inputs untried. Allow more."
    elif example.status == "right" and search.counts["right"] < _LEAST_RIGHT:
        yield f"Only {counted(search.counts['right'], 'input')} could be checked."


def verdict_of(search: Search, is_complete: bool = True) -> Outcome:
    doubts = () if search.defects else tuple(doubts_of(search))
    doubts += ("The check was interrupted.",) * (not is_complete)
    status = 1 if search.defects else 2 if doubts else 0
    counts = [f"{search.counts[s]:,} {s}" for s in JUDGED if search.counts[s] or s == "right"]
    words = ("No fault found", counted(len(search.defects), "finding"), "Inconclusive")[status]
    return Outcome(status, f"{words} (inputs: {', '.join(counts)})", doubts)
