"""What the page, the Markdown and the terminal all say about a run or a finding."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass

from fusecheck.ir.case import Case, Options, View
from fusecheck.ir.finding import AVOIDING, Finding, Summary, Totals
from fusecheck.ir.verdict import Failure, WrongElement
from fusecheck.ops.source import literal_source
from fusecheck.report.text import counted


@dataclass(frozen=True)
class Argument:
    """One input of a call, as a table row. A number has its value as the remark."""

    name: str
    dtype: str
    sizes: str = ""
    strides: str = ""
    offset: str = ""
    remark: str = ""


def replay_command(folder: str, imports: Sequence[str]) -> str:
    flags = (word for module in imports for word in ("--import", module))
    return shlex.join(["fusecheck", "replay", folder, *flags])


def label_of(finding: Finding) -> str:
    """The heading that a finding is listed under: regression, new or known."""
    return "regression" if finding.change == "regression" else finding.status


def change_text(finding: Finding) -> str:
    """What is known of when the defect came, as a sentence. Empty if nothing is."""
    passed = " and on ".join(finding.since)
    texts = [
        f"A regression: it passed on {passed}." * (finding.change == "regression"),
        f"Accepted as a regression since {passed}." * (finding.change == "old" and bool(passed)),
        "An old defect: it failed on the baseline or in an earlier run too."
        * (finding.change == "old" and not passed),
        f"First seen on {finding.first_seen[:10]}." * bool(finding.first_seen),
    ]
    return " ".join(filter(None, texts))


def run_remarks(summary: Summary) -> list[str]:
    """How far the run went, where that is no reason against a pass."""
    remarks = list(summary.remarks)
    if summary.unfinished:
        paths = ", ".join(case.path for case in summary.unfinished)
        remarks.append(f"Cut off by the time limit, and not judged: {paths}.")
    if avoided := sum(len(each.coverage.get("avoided", ())) for each in summary.lanes):
        changed = sum(each.coverage.get("drawn", {}).get(AVOIDING, 0) for each in summary.lanes)
        remarks.append(
            f"Changed {counted(changed, 'program')} to avoid {counted(avoided, 'known issue')}, "
            "which the page lists. --known none avoids nothing."
        )
    if untried := sum(totals.untried for totals in summary.lanes):
        remarks.append(f"Not met or tried in this run: {counted(untried, 'known issue')}.")
    return remarks


def caveats(finding: Finding) -> dict[str, str]:
    """What a reader should know before trusting a finding, as a badge and a sentence each."""
    found = {}
    if not finding.hits:
        found["avoided"] = "Its own case still fails, and programs were changed to avoid it."
    if finding.confirmed is False:
        found["unconfirmed"] = "It did not fail again in a fresh process."
    if finding.confirmed is None:
        found["not yet confirmed"] = "It has not been run again in a fresh process."
    if not finding.shrunk:
        found["not shrunk"] = "The case has not been minimised."
    if race := finding.failure.race:
        found["race"] = (
            f"Identical calls give different results: {race[0]} of {race[1]} were wrong."
        )
    if finding.repro_fails is False:
        found["repro passes"] = "The repro script did not fail when it was run on its own."
    return found


def failing_arguments(case: Case, failure: Failure) -> list[Argument]:
    call = case.calls[failure.call]
    pairs = list(zip(case.program.inputs, call.args, strict=True))
    arguments = []
    for given, arg in pairs:
        if not isinstance(arg, View):
            arguments.append(Argument(given.name, given.dtype, remark=f"= {literal_source(arg)}"))
            continue
        sharers = [
            other.name
            for other, view in pairs
            if other != given and isinstance(view, View) and view.storage == arg.storage
        ]
        remarks = ["on the CPU"] if given.kind == "cpu_scalar" else []
        if sharers:
            remarks.append(f"shares storage with {', '.join(sharers)}")
        sizes, strides, offset = map(str, astuple(arg.layout))
        arguments.append(
            Argument(given.name, given.dtype, sizes, strides, offset, "; ".join(remarks))
        )
    return arguments


def circumstances(case: Case, failure: Failure) -> list[str]:
    """What the failure needs besides the program and its inputs."""
    needs = []
    if len(case.calls) > 1:
        needs.append(
            f"Call {failure.call + 1} of {len(case.calls)} to one compiled function fails."
        )
    if case.history:
        needs.append(f"The process must first run {counted(len(case.history), 'other program')}.")
    usual = asdict(Options())
    changed = [f"{key}={new!r}" for key, new in asdict(case.options).items() if new != usual[key]]
    if changed:
        needs.append(f"Options: {', '.join(changed)}")
    return needs


def allowed_range(element: WrongElement) -> str:
    return "" if element.low == element.high else f"{element.low} to {element.high}"


def seed_text(summary: Summary) -> str:
    if summary.merged_seeds:
        return f"merged from seeds {', '.join(map(str, summary.merged_seeds))}"
    return "" if summary.seed is None else f"seed {summary.seed}"


def rates(totals: Totals, of_kernels: bool = False) -> dict[str, str]:
    decided = _ratio(totals.decided_elements, totals.float_elements, ".1%")
    if of_kernels:
        return {
            "inputs": f"{totals.programs:,}",
            "wrong": f"{totals.failed:,}",
            "refused or fell back": f"{totals.unsupported:,}",
            "decided": decided,
        }
    return {
        "programs": f"{totals.programs:,}",
        "calls": f"{totals.calls:,}",
        "saved cases": f"{totals.replayed:,}",
        "programs/min": _ratio(totals.programs * 60, totals.seconds, ",.1f"),
        "calls/program": _ratio(totals.calls, totals.programs, ".1f"),
        "failed": f"{totals.failed:,}",
        "unsupported": _ratio(totals.unsupported, totals.drawn, ".1%"),
        "invalid": f"{totals.invalid:,}",
        "out of memory": f"{totals.out_of_memory:,}",
        "faults": f"{totals.faults:,}",
        "floats decided": decided,
    }


def _ratio(part: float, whole: float, style: str) -> str:
    return format(part / whole, style) if whole else "n/a"
