"""A report's cards: its findings, grouped by heading and by cause."""

from collections.abc import Iterable

from fusecheck.ir.finding import Finding, Summary
from fusecheck.report.statements import label_of


def labelled(summary: Summary, label: str) -> list[Finding]:
    """The findings with this label: confirmed ones first, then the most frequent."""
    chosen = [finding for finding in summary.findings if label_of(finding) == label]
    return sorted(chosen, key=lambda finding: (finding.confirmed is False, -finding.hits))


def causes(summary: Summary, label: str) -> list[list[Finding]]:
    """The findings with this label, by cause. Each cause's best form leads it."""
    forms: dict[tuple[str, str], list[Finding]] = {}
    for finding in labelled(summary, label):
        forms.setdefault((finding.cause, finding.device), []).append(finding)
    ordered = (sorted(each, key=_as_evidence) for each in forms.values())
    return sorted(ordered, key=lambda each: (each[0].confirmed is False, -hits_of(each)))


def _as_evidence(finding: Finding) -> tuple[bool, bool, int]:
    return not finding.confirmed, not finding.shrunk, len(finding.ops)


def hits_of(forms: Iterable[Finding]) -> int:
    return sum(finding.hits for finding in forms)
