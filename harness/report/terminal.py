"""What a run prints, and its exit status."""

from collections.abc import Sequence
from pathlib import Path

from fusecheck.ir.finding import Finding, Lane, Summary
from fusecheck.report.statements import caveats, headline, replay_command, run_warnings
from fusecheck.report.text import printable


def progress_line(lane: Lane, findings: list[Finding]) -> str:
    new = sum(finding.status == "new" for finding in findings)
    lost = f"{lane.out_of_memory} out of memory, " if lane.out_of_memory else ""
    return (
        f"{lane.backend} on {lane.device}: {lane.seconds:.0f} s, {lane.programs} programs, "
        f"{lane.calls} calls, {lane.unsupported} unsupported, {lost}{lane.failed} failed: "
        f"{new} new and {len(findings) - new} known findings"
    )


def finding_line(finding: Finding, run: Path, imports: Sequence[str] = ()) -> str:
    command = replay_command(str(run / finding.path), imports)
    marks = "".join(f" [{caveat}]" for caveat in caveats(finding))
    return (
        f"{'NEW  ' if finding.status == 'new' else 'known'} {finding.backend} x{finding.hits}"
        f"{marks} {printable(finding.title)} | {command}"
    )


def closing_lines(summary: Summary, run: Path, imports: Sequence[str] = ()) -> list[str]:
    lines = []
    for lane in summary.lanes:
        own = [f for f in summary.findings if (f.backend, f.device) == (lane.backend, lane.device)]
        line = progress_line(lane, own)
        if lane.float_elements:
            line += f"; {lane.decided_elements / lane.float_elements:.1%} of float elements decided"
        lines.append(line)
    # New ones last, where the eye lands.
    lines += [finding_line(finding, run, imports) for finding in reversed(summary.findings)]
    lines += [
        f"fixed {issue.backend} {printable(issue.title)} | its case passes now; remove {issue.id}"
        for issue in summary.fixed
    ]
    lines += [f"WARNING: {printable(warning)}" for warning in run_warnings(summary)]
    return [*lines, f"{headline(summary)[0]} | {run / 'index.html'}"]


def exit_status(summary: Summary) -> int:
    if any(finding.status == "new" for finding in summary.findings):
        return 1
    return 2 if run_warnings(summary) else 0
