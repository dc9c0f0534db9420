"""What a run prints."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fusecheck.ir.finding import Finding, Summary, Totals
from fusecheck.report.cards import causes, hits_of
from fusecheck.report.changes import most_telling_first, outcome
from fusecheck.report.sources import source_lines
from fusecheck.report.statements import caveats, label_of, replay_command, run_remarks
from fusecheck.report.text import counted, printable

_CHANGES = 15
_PREFIXES = {"regression": "REGRESSION", "new": "NEW  ", "known": "known"}


def progress_line(totals: Totals, findings: Sequence[Finding]) -> str:
    labels = [label for label, _ in {(label_of(each), each.cause) for each in findings}]
    unjudged = {"invalid": totals.invalid, "out of memory": totals.out_of_memory}
    lost = "".join(f"{count} {why}, " for why, count in unjudged.items() if count)
    regressions = f"{counted(labels.count('regression'), 'regression')}, " * (
        "regression" in labels
    )
    return (
        f"{totals.backend} on {totals.device}: {totals.seconds:.0f} s, {totals.programs} programs, "
        f"{totals.calls} calls, {totals.unsupported} unsupported, {lost}{totals.failed} failed: "
        f"{regressions}{labels.count('new')} new and {labels.count('known')} known findings"
    )


def finding_line(finding: Finding, run: Path, imports: Sequence[str] = ()) -> str:
    command = replay_command(str(run / finding.path), imports)
    marks = "".join(f" [{caveat}]" for caveat in caveats(finding))
    return (
        f"{_PREFIXES[label_of(finding)]} {finding.backend} ({counted(finding.hits, 'hit')})"
        f"{marks} {printable(finding.title)} | {command}"
    )


def _card(forms: Sequence[Finding], run: Path, imports: Sequence[str], fail_on: str) -> list[str]:
    """One line for a cause. A red one says where its fault lies, and lists its other forms."""
    first = forms[0]
    lines = [finding_line(replace(first, hits=hits_of(forms)), run, imports)]
    if first.is_red(fail_on):
        lines.append(f"      {first.cause}  {printable(first.location)}".rstrip())
        lines += [f"      {printable(line)}" for line in source_lines(first)]
        lines += [f"      also: {printable(form.title)} | {form.id}" for form in forms[1:]]
    return lines


def closing_lines(
    summary: Summary, run: Path, imports: Sequence[str] = (), error: str = ""
) -> list[str]:
    """The verdict, what makes the run red, and the rest. `error` is what stopped the run."""
    verdict = printable(summary.verdict.headline)
    cards = [forms for label in _PREFIXES for forms in causes(summary, label)]
    # Those that were only avoided have a line among the remarks.
    cards = [forms for forms in cards if hits_of(forms) or forms[0].is_red(summary.fail_on)]
    # Beside a baseline or a history, what does not make the run red is left to the page.
    folds = any(totals.baseline or totals.nights for totals in summary.lanes)
    shown = [forms for forms in cards if not folds or forms[0].is_red(summary.fail_on)]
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
    aimed = most_telling_first(a for totals in summary.lanes for a in totals.aimed)
    lines += [printable(f"{each.name}: {outcome(each)}") for each in aimed[:_CHANGES]]
    lines += [_totals_line(totals, summary.findings) for totals in summary.lanes]
    lines += map(printable, run_remarks(summary))
    lines += [f"WARNING: {printable(warning)}" for warning in summary.verdict.doubts]
    return [verdict, *lines, f"{verdict} | {run / 'index.html'}"]


def _totals_line(totals: Totals, findings: Sequence[Finding]) -> str:
    own = [f for f in findings if (f.backend, f.device) == (totals.backend, totals.device)]
    line = progress_line(totals, own)
    if (hits := sum(finding.hits for finding in own)) > totals.failed:
        line += f" ({hits} hits, as second defects in a program and saved cases count too)"
    if totals.float_elements:
        line += f"; {totals.decided_elements / totals.float_elements:.1%} of float elements decided"
    return line
