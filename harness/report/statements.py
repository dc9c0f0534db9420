"""What the page, the Markdown and the terminal all say about a run or a finding."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass

from fusecheck.ir.case import Case, Options, View
from fusecheck.ir.finding import Finding, Lane, Summary
from fusecheck.ir.verdict import Failure, WrongElement
from fusecheck.ops.source import literal_source
from fusecheck.report.text import counted

# Workers share a GPU, so now and then several large cases meet and one does not fit.
_TOLERATED_OUT_OF_MEMORY = 0.1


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


def findings_with_status(summary: Summary, status: str) -> list[Finding]:
    """Confirmed findings first, then the most frequent."""
    chosen = [finding for finding in summary.findings if finding.status == status]
    return sorted(chosen, key=lambda finding: (finding.confirmed is False, -finding.hits))


def headline(summary: Summary) -> tuple[str, str]:
    """The outcome in a few words, and its tone: bad, doubtful or good."""
    if new := len(findings_with_status(summary, "new")):
        return counted(new, "new finding"), "bad"
    if not any(lane.programs for lane in summary.lanes):
        return "Nothing was checked", "bad"
    if run_warnings(summary):
        return "Inconclusive run", "doubtful"
    return "Nothing new", "good"


def run_warnings(summary: Summary) -> list[str]:
    """Every reason not to take a lack of findings for a pass."""
    warnings = []
    if not summary.lanes:
        warnings.append("Nothing was checked: no backend ran.")
    if not summary.complete:
        warnings.append("This run is incomplete: it is still going, or was interrupted or killed.")
    warnings += [warning for lane in summary.lanes for warning in lane_warnings(lane)]
    return [*warnings, *summary.problems]


def lane_warnings(lane: Lane) -> list[str]:
    name, warnings = f"{lane.backend} on {lane.device}", []
    if not lane.programs:
        warnings.append(
            f"Nothing was checked for {name} "
            f"({lane.unsupported:,} unsupported, {lane.invalid:,} invalid)."
        )
    elif lane.float_elements and not (lane.decided_elements or lane.failed):
        warnings.append(
            f"No float element could be decided for {name}: rounding allows almost any result. "
            "Use smaller or better conditioned inputs."
        )
    if lane.out_of_memory > _TOLERATED_OUT_OF_MEMORY * lane.drawn:
        warnings.append(
            f"{lane.out_of_memory:,} of {counted(lane.drawn, 'program')} ran out of memory on "
            f"{name}. Use fewer workers, or look at their cases in the faults folder."
        )
    if lane.faults:
        warnings.append(
            f"{counted(lane.faults, 'fault')} of fusecheck or of eager while testing {name}: "
            "those cases were not judged. They are in the faults folder."
        )
    return warnings


def caveats(finding: Finding) -> dict[str, str]:
    """What a reader should know before trusting a finding, as a badge and a sentence each."""
    found = {}
    if finding.confirmed is False:
        found["unconfirmed"] = "It did not fail again in a fresh process."
    if finding.confirmed is None:
        found["not yet confirmed"] = "It has not been run again in a fresh process."
    if not finding.shrunk:
        found["not shrunk"] = "The program has not been minimised."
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


def lane_rates(lane: Lane) -> dict[str, str]:
    return {
        "programs": f"{lane.programs:,}",
        "calls": f"{lane.calls:,}",
        "programs/min": _ratio(lane.programs * 60, lane.seconds, ",.1f"),
        "calls/program": _ratio(lane.calls, lane.programs, ".1f"),
        "failed": f"{lane.failed:,}",
        "unsupported": _ratio(lane.unsupported, lane.drawn, ".1%"),
        "invalid": f"{lane.invalid:,}",
        "out of memory": f"{lane.out_of_memory:,}",
        "faults": f"{lane.faults:,}",
        "floats decided": _ratio(lane.decided_elements, lane.float_elements, ".1%"),
    }


def _ratio(part: float, whole: float, style: str) -> str:
    return format(part / whole, style) if whole else "n/a"
