"""What a run prints."""

from collections.abc import Sequence
from pathlib import Path

from fusecheck.ir.finding import Finding, Lane, Summary
from fusecheck.report.statements import caveats, label_of, replay_command, run_remarks, run_warnings
from fusecheck.report.text import counted, printable
from fusecheck.report.verdict import headline, is_red, labelled

_PREFIXES = {"regression": "REGRESSION", "new": "NEW  ", "known": "known"}


def progress_line(lane: Lane, findings: Sequence[Finding]) -> str:
    labels = [label_of(finding) for finding in findings]
    lost = f"{lane.out_of_memory} out of memory, " if lane.out_of_memory else ""
    regressions = f"{counted(labels.count('regression'), 'regression')}, " * (
        "regression" in labels
    )
    return (
        f"{lane.backend} on {lane.device}: {lane.seconds:.0f} s, {lane.programs} programs, "
        f"{lane.calls} calls, {lane.unsupported} unsupported, {lost}{lane.failed} failed: "
        f"{regressions}{labels.count('new')} new and {labels.count('known')} known findings"
    )


def finding_line(finding: Finding, run: Path, imports: Sequence[str] = ()) -> str:
    command = replay_command(str(run / finding.path), imports)
    marks = "".join(f" [{caveat}]" for caveat in caveats(finding))
    return (
        f"{_PREFIXES[label_of(finding)]} {finding.backend} x{finding.hits}"
        f"{marks} {printable(finding.title)} | {command}"
    )


def closing_lines(
    summary: Summary, run: Path, imports: Sequence[str] = (), error: str = ""
) -> list[str]:
    """The verdict, what makes the run red, and the rest. `error` is what stopped the run."""
    verdict = printable(headline(summary)[0])
    findings = [finding for label in _PREFIXES for finding in labelled(summary, label)]
    # Beside a baseline or a history, what does not make the run red is left to the page.
    folds = any(lane.baseline or lane.nights for lane in summary.lanes)
    shown = [finding for finding in findings if not folds or is_red(finding, summary.fail_on)]
    lines = [finding_line(finding, run, imports) for finding in shown]
    if folded := len(findings) - len(shown):
        lines.append(f"{counted(folded, 'other finding')}, on the page")
    for issue in summary.fixed:
        advice = f"; remove {issue.id}" * issue.listed
        lines.append(
            f"fixed {issue.backend} {printable(issue.title)} | its case passes now{advice}"
        )
    if error:
        return [*lines, f"error: {error}"]
    lines += [_totals_line(lane, findings) for lane in summary.lanes]
    lines += map(printable, run_remarks(summary))
    lines += [f"WARNING: {printable(warning)}" for warning in run_warnings(summary)]
    return [verdict, *lines, f"{verdict} | {run / 'index.html'}"]


def _totals_line(lane: Lane, findings: Sequence[Finding]) -> str:
    own = [f for f in findings if (f.backend, f.device) == (lane.backend, lane.device)]
    line = progress_line(lane, own)
    if (hits := sum(finding.hits for finding in own)) > lane.failed:
        line += f" ({hits} hits, as second defects in a program and saved cases count too)"
    if lane.float_elements:
        line += f"; {lane.decided_elements / lane.float_elements:.1%} of float elements decided"
    return line
