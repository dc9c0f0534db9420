"""One report from several runs, whole or cut short."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

from fusecheck.ir.finding import Summary, Totals
from fusecheck.report.folder import Record, RunFolder, in_reading_order, read_run
from fusecheck.store.verdict import decided, doubts_of


def merge_runs(
    runs: list[Path], out: Path | None, imports: Sequence[str] = ()
) -> tuple[Summary, Path]:
    runs = list({run.resolve(): run for run in runs}.values())
    loaded = [read_run(run) for run in runs]
    summaries = [summary for summary, _ in loaded]
    records: dict[str, Record] = {}
    for record in (record for _, found in loaded for record in found):
        other = records.get(record.finding.id)
        records[record.finding.id] = _merged_record(other, record) if other else record
    targets: dict[tuple[str, str], Totals] = {}
    for totals in (totals for summary in summaries for totals in summary.lanes):
        key = totals.backend, totals.device
        targets[key] = _merged_totals(targets[key], totals) if key in targets else totals
    seeds = {seed for s in summaries for seed in (s.seed, *s.merged_seeds) if seed is not None}
    fixed = {issue.id: issue for s in summaries for issue in s.fixed if issue.id not in records}
    ordered = in_reading_order(list(records.values()))
    summary = Summary(
        min(seeds) if len(seeds) == 1 else None,
        tuple(targets.values()),
        tuple(record.finding for record in ordered),
        tuple(fixed.values()),
        all(s.complete for s in summaries),
        any(s.slow for s in summaries),
        min(s.started for s in summaries),
        tuple(sorted(seeds)) if len(seeds) > 1 else (),
        tuple(command for s in summaries for command in s.commands),
        _problems(dict(zip(runs, summaries, strict=True))),
        "regression" if all(s.fail_on == "regression" for s in summaries) else "new",
        tuple(
            replace(case, path=case.path.replace("/", f"/{number}-", 1))
            for number, summary in enumerate(summaries, 1)
            for case in summary.unfinished
        ),
        remarks=tuple(dict.fromkeys(remark for s in summaries for remark in s.remarks)),
    )
    summary, folder = decided(summary), RunFolder(out)
    folder.gather_asides(runs)
    for record in ordered:
        folder.save(record)
    folder.save_summary(summary)
    folder.save_page(summary, ordered, imports)
    return summary, folder.path


def _problems(summaries: dict[Path, Summary]) -> tuple[str, ...]:
    """The other runs' totals would hide one that checked nothing."""
    problems = [problem for summary in summaries.values() for problem in summary.problems]
    for run, summary in summaries.items() if len(summaries) > 1 else ():
        for totals in summary.lanes:
            doubts = doubts_of(replace(totals, faults=0), summary.findings, summary.fail_on)
            problems += [f"In {run}: {doubt}" for doubt in doubts]
    return tuple(problems)


def _merged_record(first: Record, second: Record) -> Record:
    """The better evidence of the two. It is new, or a regression, if either run thought so."""
    pair = (first, second)
    best = min(
        pair,
        key=lambda r: (
            r.finding.change != "regression",
            not r.finding.confirmed,
            not r.finding.shrunk,
            not r.finding.blame,
            len(r.finding.ops),
        ),
    )
    hits = first.finding.hits + second.finding.hits
    new = any(record.finding.status == "new" for record in pair)
    return best.changed(hits=hits, status="new" if new else "known")


def _merged_totals(first: Totals, second: Totals) -> Totals:
    sums = {
        field.name: getattr(first, field.name) + getattr(second, field.name)
        for field in fields(Totals)
        if field.type in (int, float)
    }
    coverage = {
        group: dict(Counter(first.coverage.get(group)) + Counter(second.coverage.get(group)))
        for group in first.coverage | second.coverage
    }
    sums["untried"] = min(first.untried, second.untried)
    sums["same_build"] = first.same_build or second.same_build
    sums["slowdown"] = max(filter(None, (first.slowdown, second.slowdown)), default=None)
    reachable = tuple(dict.fromkeys((*first.reachable, *second.reachable)))
    sums["reach"] = max(first.reach, second.reach, key=lambda reach: reach.signal)
    aimed = {each.name: each for each in first.aimed}
    for each in second.aimed:
        other = aimed.get(each.name, replace(each, reached=0, changed=0))
        reached, changed = each.reached + other.reached, each.changed + other.changed
        best = max(each, other, key=lambda a: (a.cause, a.example))
        aimed[each.name] = replace(best, reached=reached, changed=changed)
    sums["aimed"] = tuple(aimed.values())
    return replace(first, **sums, coverage=coverage, reachable=reachable)
