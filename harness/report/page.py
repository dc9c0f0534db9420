"""index.html, and the statements about a run or a finding that the Markdown reports repeat."""

import functools
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from urllib.parse import quote

import jinja2

from fusecheck.ir.case import Case, Options, View
from fusecheck.ir.finding import Finding, Lane, Summary
from fusecheck.ir.verdict import Failure, WrongElement
from fusecheck.ops.source import function_source, literal_source
from fusecheck.report import graph_picture, memory_picture

# Keeps a page of compiler output readable, and an issue within GitHub's 65,536 characters.
MAX_MESSAGE = 6000

_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Controls, line separators, marks that reorder text, lone surrogates and non-characters.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_WEB_ADDRESS = re.compile(r"https?://[\w.~:/?#@!$&*+,;=%()-]+", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Argument:
    """One input of a call, as a table row. A number has its value as the remark."""

    name: str
    dtype: str
    sizes: str = ""
    strides: str = ""
    offset: str = ""
    remark: str = ""


def render_page(
    summary: Summary,
    cases: Mapping[str, Case],
    repros: Mapping[str, str],
    imports: Sequence[str] = (),
) -> str:
    """One page that needs no network and no script. `cases` and `repros` are by finding id."""
    # A case file edited since the run may have lost the failing call. That must not cost the page.
    fitting = {
        finding.id: case
        for finding in summary.findings
        if (case := cases.get(finding.id)) and finding.failure.call < len(case.calls)
    }
    template = _templates().get_template("index.html")
    return template.render(
        summary=summary,
        new=findings_with_status(summary, "new"),
        known=findings_with_status(summary, "known"),
        cases=fitting,
        repros=repros,
        imports=imports,
    )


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
    for lane in summary.lanes:
        name = f"{lane.backend} on {lane.device}"
        if not lane.programs:
            warnings.append(
                f"Nothing was checked for {name} "
                f"({lane.unsupported:,} unsupported, {lane.invalid:,} invalid)."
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
    drawn = lane.programs + lane.unsupported + lane.invalid + lane.out_of_memory + lane.faults
    return {
        "programs": f"{lane.programs:,}",
        "calls": f"{lane.calls:,}",
        "programs/min": _ratio(lane.programs * 60, lane.seconds, ",.1f"),
        "calls/program": _ratio(lane.calls, lane.programs, ".1f"),
        "failed": f"{lane.failed:,}",
        "unsupported": _ratio(lane.unsupported, drawn, ".1%"),
        "invalid": f"{lane.invalid:,}",
        "out of memory": f"{lane.out_of_memory:,}",
        "faults": f"{lane.faults:,}",
        "floats decided": _ratio(lane.decided_elements, lane.float_elements, ".1%"),
    }


def _ratio(part: float, whole: float, style: str) -> str:
    return format(part / whole, style) if whole else "n/a"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """`text` without terminal colours, and with what cannot be shown or encoded spelt out."""
    plain = _TERMINAL_ESCAPE.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], plain)


def clipped(text: str, limit: int = MAX_MESSAGE) -> str:
    """Keeps both ends, since compilers put the cause first or last."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


def is_web_address(text: str) -> bool:
    return _WEB_ADDRESS.fullmatch(text) is not None


def _relative_link(folder: str, name: str) -> str:
    # Quoting and the leading dot keep any folder name from reading as a scheme or a host.
    return "./" + quote(f"{folder}/{name}", errors="replace")


def _shown(value: object) -> object:
    # A macro's result is a subclass of str that must stay marked as HTML.
    return printable(value) if type(value) is str else value


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fusecheck.report"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    functions = (
        *(headline, run_warnings, seed_text, lane_rates, counted, clipped, is_web_address),
        *(caveats, circumstances, failing_arguments, function_source, replay_command),
        *(graph_picture.graph_picture, memory_picture.storage_grids, memory_picture.output_grid),
    )
    environment.globals.update({function.__name__: function for function in functions})
    environment.globals.update(relative_link=_relative_link, box_height=graph_picture.BOX_HEIGHT)
    environment.filters.update(grouped="{:,}".format, allowed_range=allowed_range)
    return environment
