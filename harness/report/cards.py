"""A run's verdict: which findings make it red, and the sentence that every report opens with."""

from collections.abc import Iterable

from fusecheck.ir.finding import Finding, Summary
from fusecheck.report.statements import label_of, run_warnings
from fusecheck.report.text import counted


def is_red(finding: Finding, fail_on: str) -> bool:
    return finding.change == "regression" or (fail_on == "new" and finding.status == "new")


def exit_status(summary: Summary) -> int:
    if any(is_red(finding, summary.fail_on) for finding in summary.findings):
        return 1
    return 2 if run_warnings(summary) else 0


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


def headline(summary: Summary) -> tuple[str, str]:
    """The verdict, and its tone: bad, doubtful or good."""
    status = exit_status(summary)
    if status != 1 and not any(lane.programs for lane in summary.lanes):
        return "Nothing was checked", "bad"
    tone = ("good", "bad", "doubtful")[status]
    if summary.file and status != 1 and (met := [f for f in summary.findings if f.hits]):
        how = "by a known issue" if met[0].status == "known" else "though by no regression"
        return f"Miscompiled, {how}: {met[0].title}", "doubtful"
    if any(lane.baseline or lane.nights for lane in summary.lanes):
        text = "; ".join(["inconclusive run"] * (status == 2) + _changes(summary))
        return text[0].upper() + text[1:], tone
    new = counted(len(causes(summary, "new")), "new finding")
    return ("Nothing new", new, "Inconclusive run")[status], tone


def _changes(summary: Summary) -> list[str]:
    regressions, new = (
        [max(forms, key=lambda form: form.first_seen) for forms in causes(summary, label)]
        for label in ("regression", "new")
    )
    builds = [f.since[0] for f in regressions if f.since] or [x.baseline for x in summary.lanes]
    builds = list(dict.fromkeys(filter(None, builds)))
    since = " since " + " and ".join(builds) if 0 < len(builds) <= 2 else ""
    first = [finding for finding in new if not finding.first_seen]
    old = sum(finding.change == "old" for finding in first)
    counts = (
        (old, f"{counted(old, 'old defect')} seen for the first time"),
        (len(first) - old, f"{counted(len(first) - old, 'new finding')} of unknown age"),
        (len(new) - len(first), f"{len(new) - len(first):,} seen before and not accepted"),
        (len(summary.fixed), f"{len(summary.fixed):,} fixed"),
    )
    opening = counted(len(regressions), "regression") if regressions else "no regressions"
    return [opening + since, *(text for count, text in counts if count)]
