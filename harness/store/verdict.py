"""A run's verdict, which is decided here and nowhere else.

Whatever worked on the baseline or in an earlier run, and does not work now, is a regression. Green
needs evidence: whatever could not be compared, beyond the shares below, is inconclusive.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fusecheck.ir.finding import Finding, Outcome, Summary, Totals
from fusecheck.report.cards import causes
from fusecheck.report.changes import listed
from fusecheck.report.text import counted

# Of the programs that were drawn. Workers share a GPU, so now and then a large case does not fit.
OUT_OF_MEMORY = 0.1
UNJUDGED = 0.5
# Of the failures that were put to the baseline.
UNANSWERED = 0.1
# Of the programs: failures that neither the baseline nor the history says anything of.
UNKNOWN_AGE = 0.02
SLOWDOWN = 4


def decided(summary: Summary) -> Summary:
    doubts = ["Nothing was checked: no backend ran."] * (not summary.lanes)
    if not summary.complete:
        doubts.append("This run is incomplete: it is still going, or was interrupted or killed.")
    for totals in summary.lanes:
        doubts += doubts_of(totals, summary.findings, summary.fail_on)
    doubts += summary.problems
    is_red = any(finding.is_red(summary.fail_on) for finding in summary.findings)
    status = 1 if is_red else 2 if doubts else 0
    return replace(summary, verdict=Outcome(status, _headline(summary, status), tuple(doubts)))


def doubts_of(totals: Totals, findings: Sequence[Finding], fail_on: str) -> Iterator[str]:
    """Why one backend's lack of findings is no pass."""
    name, drawn = f"{totals.backend} on {totals.device}", counted(totals.drawn, "program")
    unjudged = f"{totals.unsupported:,} unsupported, {totals.invalid:,} invalid"
    if not totals.programs:
        yield f"Nothing was checked for {name} ({unjudged})."
    elif totals.unsupported - totals.declined_before + totals.invalid > UNJUDGED * totals.drawn:
        yield (
            f"Most of {drawn} for {name} were not judged ({unjudged}). If it lacks their ops or "
            "dtypes, leave those out with --ops and --dtypes, or in the Backend."
        )
    if totals.float_elements and not (totals.decided_elements or totals.failed):
        yield (
            f"No float element could be decided for {name}: rounding allows almost any result. "
            "Use smaller or better conditioned inputs."
        )
    if totals.out_of_memory > OUT_OF_MEMORY * totals.drawn:
        yield (
            f"{totals.out_of_memory:,} of {drawn} ran out of memory on {name}. Use fewer workers, "
            "or look at their cases in the faults folder."
        )
    if totals.faults:
        yield (
            f"{counted(totals.faults, 'fault')} of fusecheck or of eager while testing {name}: "
            "those cases were not judged. They are in the faults folder."
        )
    if totals.unanswered > UNANSWERED * totals.compared:
        yield (
            f"The baseline gave no answer for {totals.unanswered:,} of "
            f"{counted(totals.compared, 'failure')} of {name}, so a regression could have been "
            "missed. Run a finding's repro.py on it to see why."
        )
    if totals.sampled and not totals.sampled_passed:
        yield f"No program that passes on {name} passed on the baseline, so it shows nothing."
    if totals.slowdown and totals.slowdown >= SLOWDOWN:
        before = "on the baseline" if totals.baseline else "in earlier runs"
        yield f"Programs for {name} took {totals.slowdown:.0f} times as long as {before}."
    changes = [aimed for aimed in totals.aimed if aimed.is_change]
    if totals.checks_change and not any(aimed.was_tested for aimed in changes):
        is_unseen = changes and not any(aimed.is_observed for aimed in changes)
        lack = "No generated code showed" if is_unseen else "No program reached"
        yield f"{lack} the change for {name}: {listed(changes) or 'there is none'}."
    if missed := [a for a in totals.aimed if not (a.is_change or a.was_tested)]:
        yield f"No program reached the focus for {name}: {listed(missed)}."
    own = (f for f in findings if (f.backend, f.device) == (totals.backend, totals.device))
    ageless = [f for f in own if (f.status, f.change, f.on_baseline) == ("new", "unknown", None)]
    hits = sum(finding.hits for finding in ageless)
    if fail_on == "regression" and hits > UNKNOWN_AGE * totals.programs:
        advice = "Allow more time" if totals.baseline else "Give a --baseline, or accept them"
        yield f"Nothing tells the age of {counted(hits, 'failure')} of {name}. {advice}."


def _headline(summary: Summary, status: int) -> str:
    """The verdict in a line, with the counts that it rests on."""
    if status != 1 and not any(totals.programs for totals in summary.lanes):
        return "Nothing was checked"
    if summary.file and status != 1 and (met := [f for f in summary.findings if f.hits]):
        how = "by a known issue" if met[0].status == "known" else "though by no regression"
        return f"Miscompiled, {how}: {met[0].title}"
    if any(totals.baseline or totals.nights for totals in summary.lanes):
        text = "; ".join(["inconclusive run"] * (status == 2) + _changes(summary, status))
    else:
        new = counted(len(causes(summary, "new")), "new finding")
        text = ("nothing new", new, "inconclusive run")[status]
    return f"{text[0].upper()}{text[1:]} ({', '.join(_counts(summary))})"


def _changes(summary: Summary, status: int) -> list[str]:
    regressions, new = (
        [max(forms, key=lambda form: form.first_seen) for forms in causes(summary, label)]
        for label in ("regression", "new")
    )
    builds = [f.since[0] for f in regressions if f.since] or [x.baseline for x in summary.lanes]
    builds = list(dict.fromkeys(filter(None, builds)))
    since = " since " + " and ".join(builds) if 0 < len(builds) <= 2 else ""
    none = "no regression shown" if status == 2 else "no regressions"
    opening = (counted(len(regressions), "regression") if regressions else none) + since
    if shared := sum(finding.on_baseline is False for finding in regressions):
        opening += f", {shared:,} of them failing on the baseline too"
    if any(totals.same_build for totals in summary.lanes):
        opening += ", but the baseline is this very build"
    first = [finding for finding in new if not finding.first_seen]
    old = sum(finding.change == "old" for finding in first)
    counts = (
        (old, f"{counted(old, 'old defect')} seen for the first time"),
        (len(first) - old, f"{counted(len(first) - old, 'new finding')} of unknown age"),
        (len(new) - len(first), f"{len(new) - len(first):,} seen before and not accepted"),
        (len(summary.fixed), f"{len(summary.fixed):,} fixed"),
    )
    return [opening, *(text for count, text in counts if count)]


def _counts(summary: Summary) -> Iterator[str]:
    def total(name: str) -> int:
        return sum(getattr(totals, name) for totals in summary.lanes)

    yield f"{counted(total('programs'), 'program')} checked"
    if unjudged := total("drawn") - total("programs"):
        yield f"{unjudged:,} not judged"
    if any(totals.baseline for totals in summary.lanes):
        answered, compared = total("compared") - total("unanswered"), total("compared")
        yield f"{answered:,} of {counted(compared, 'failure')} compared with the baseline"
    if changes := [a for totals in summary.lanes for a in totals.aimed if a.is_change]:
        missed = [aimed for aimed in changes if not aimed.was_tested]
        reached = f"{len(changes) - len(missed):,} of {counted(len(changes), 'change')} reached"
        yield reached + f", not {listed(missed)}" * bool(missed)
    if any(len(totals.nights) == 1 for totals in summary.lanes):
        yield "the history's first run on this hardware"
    elif any(totals.nights for totals in summary.lanes):
        yield f"{counted(total('replayed'), 'saved case')} run again"
