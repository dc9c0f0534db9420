"""What a run prints."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fusecheck.ir.finding import Finding, Totals, Summary
from fusecheck.report.outcome import causes, headline, hits_of, is_red
from fusecheck.report.statements import caveats, label_of, replay_command, run_remarks, run_warnings
from fusecheck.report.text import counted, printable

_PREFIXES = {"regression": "REGRESSION", "new": "NEW  ", "known": "known"}


def progress_line(lane: Totals, findings: Sequence[Finding]) -> str:
    labels = [label for label, _ in {(label_of(each), each.cause) for each in findings}]
    unjudged = {"invalid": lane.invalid, "out of memory": lane.out_of_memory}
    lost = "".join(f"{count} {why}, " for why, count in unjudged.items() if count)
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


def _card(forms: Sequence[Finding], run: Path, imports: Sequence[str], fail_on: str) -> list[str]:
    """One line for a cause. A red one says where its fault lies, and lists its other forms."""
    first = forms[0]
    lines = [finding_line(replace(first, hits=hits_of(forms)), run, imports)]
    if is_red(first, fail_on):
        lines.append(f"      {first.cause}  {printable(first.location)}".rstrip())
        lines += [f"      also: {printable(form.title)} | {form.id}" for form in forms[1:]]
    return lines


def closing_lines(
    summary: Summary, run: Path, imports: Sequence[str] = (), error: str = ""
) -> list[str]:
    """The verdict, what makes the run red, and the rest. `error` is what stopped the run."""
    verdict = printable(headline(summary)[0])
    cards = [forms for label in _PREFIXES for forms in causes(summary, label)]
    # Beside a baseline or a history, what does not make the run red is left to the page.
    folds = any(lane.baseline or lane.nights for lane in summary.lanes)
    shown = [forms for forms in cards if not folds or is_red(forms[0], summary.fail_on)]
    lines = [line for forms in shown for line in _card(forms, run, imports, summary.fail_on)]
    if folded := len(cards) - len(shown):
        lines.append(f"{counted(folded, 'other finding')}, on the page")
    for issue in summary.fixed:
        advice = f"; remove {issue.id}" * issue.listed
        lines.append(
            f"fixed {issue.backend} {printable(issue.title)} | its case passes now{advice}"
        )
    if error:
        return [*lines, f"error: {error}"]
    lines += [_totals_line(lane, summary.findings) for lane in summary.lanes]
    lines += map(printable, run_remarks(summary))
    lines += [f"WARNING: {printable(warning)}" for warning in run_warnings(summary)]
    return [verdict, *lines, f"{verdict} | {run / 'index.html'}"]


def _totals_line(lane: Totals, findings: Sequence[Finding]) -> str:
    own = [f for f in findings if (f.backend, f.device) == (lane.backend, lane.device)]
    line = progress_line(lane, own)
    if (hits := sum(finding.hits for finding in own)) > lane.failed:
        line += f" ({hits} hits, as second defects in a program and saved cases count too)"
    if lane.float_elements:
        line += f"; {lane.decided_elements / lane.float_elements:.1%} of float elements decided"
    return line
