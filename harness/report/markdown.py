"""issue.md and the GitHub job summary."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from itertools import groupby

from fusecheck.ir.case import Case
from fusecheck.ir.finding import Finding, Summary
from fusecheck.ir.verdict import Failure
from fusecheck.ops.source import function_source
from fusecheck.report import statements
from fusecheck.report.outcome import causes, headline, hits_of, is_red
from fusecheck.report.text import clipped, is_web_address, printable

# A job summary is for a glance; index.html has the rest.
MAX_LISTED = 20
MAX_LINE = 1000
# GitHub refuses an issue of 65,536 characters. The rest is room for its author's own words.
MAX_ISSUE = 60_000
_LEFT_OUT = "*This is too long for an issue. See the attached `repro.py` and `finding.json`.*"

_HEADINGS = {"regression": "Regressions", "new": "New", "known": "Known"}
_SYMPTOMS = {
    "value": "returns values that differ from eager PyTorch's",
    "shape": "returns a shape that differs from eager PyTorch's",
    "dtype": "returns a dtype that differs from eager PyTorch's",
    "mutation": "leaves an input's memory in a different state than eager PyTorch does",
    "aliasing": "returns tensors that share memory differently than in eager PyTorch",
    "gradient": "gives gradients that differ from eager PyTorch's",
    "error": "raises an error on a program that eager PyTorch runs",
    "crash": "kills the process on a program that eager PyTorch runs",
    "timeout": "does not finish in time on a program that eager PyTorch runs",
}
# Words that mean nothing to Markdown or to GitHub. All others go in code spans: backslashes
# would not stop GitHub from notifying @someone or linking #123.
_PLAIN_WORD = re.compile(
    r"""(?!.*(?:gh-\d|www\.))[("']*[^\W_]+(?:[-+_'./,=][^\W_]+)*%?[)"']*[.,;:?!]?""", re.IGNORECASE
)
_LIST_MARKER = re.compile(r"\d+[.)]|\+")
_ABSOLUTE_PATH = re.compile(r"(?<![\w./)\]<>-])(?:/[\w.+@~-]+){2,}")
_PACKAGE_ROOT = re.compile(r".*/(?:site|dist)-packages/|.*?/(?=csrc/)")


def issue_markdown(finding: Finding, case: Case | None, repro: str) -> str:
    """A report for the compiler's own tracker, whose readers do not have fusecheck."""
    failure = finding.failure
    blocks = [
        f"# {_prose(finding.title)}",
        f"On {_prose(finding.device)}, {_prose(finding.backend)} {_SYMPTOMS[finding.kind]}.",
    ]
    if case is not None:
        blocks += _program_blocks(case, failure, repro)
    if repro.strip():
        blocks += ["## To reproduce", _fenced(repro, "python")]
    blocks += _failure_blocks(failure)
    if finding.location.strip():
        blocks += ["## Where the fault lies", _prose(finding.location)]
    notes = [
        statements.change_text(finding) * bool(finding.since),
        *statements.caveats(finding).values(),
        *finding.notes,
    ]
    if case is not None:
        notes = [*statements.circumstances(case, failure), *notes]
    items = [_prose(note) for note in notes if note.strip()]
    if finding.upstream:
        items.append(f"Already reported: {_link(finding.upstream)}")
    if items:
        blocks += ["## Notes", _bullets(items)]
    if facts := {key: value for key, value in finding.environment.items() if key != "fusecheck"}:
        versions = (f"{_prose(key)}: {_prose(value)}" for key, value in facts.items())
        blocks += ["## Environment", _bullets(versions)]
    # Whole blocks go, since a script that was cut would still look as if it ran.
    while len("\n\n".join(blocks)) > MAX_ISSUE:
        blocks[blocks.index(max(blocks, key=len))] = _LEFT_OUT
    return "\n\n".join(blocks) + "\n"


def job_summary(summary: Summary) -> str:
    groups = {label: causes(summary, label) for label in ("regression", "new", "known")}
    totals = f"{len(groups['new'])} new, {len(groups['known'])} known, {len(summary.fixed)} fixed"
    red = [
        label for label, found in groups.items() if found and is_red(found[0][0], summary.fail_on)
    ]
    blocks = [
        f"## fusecheck: {_prose(headline(summary)[0])}",
        *(f"> [!WARNING]\n> {_prose(warning)}" for warning in statements.run_warnings(summary)),
        "; ".join(filter(None, (totals, statements.seed_text(summary)))) + ".",
    ]
    for label in red:
        blocks += [f"### {_HEADINGS[label]}", *_finding_table(groups[label])]
    blocks += map(_prose, statements.run_remarks(summary))
    if summary.fixed:
        fixed = [
            f"{_prose(issue.backend)}: {_prose(issue.title)} {_link(issue.upstream)}".rstrip()
            for issue in summary.fixed[:MAX_LISTED]
        ]
        blocks += ["### Fixed", _bullets(fixed), *_remainder(len(summary.fixed))]
    if summary.lanes:
        columns = ("programs", "calls", "programs/min", "failed", "unsupported")
        rows = [
            [_prose(lane.backend), _prose(lane.device), *map(rates.__getitem__, columns)]
            for lane in summary.lanes
            for rates in [statements.lane_rates(lane)]
        ]
        blocks += ["### Checked", _table(("backend", "device", *columns), rows)]
    for label, found in groups.items():
        if found and label not in red:
            opening = f"<details><summary>{_HEADINGS[label]} findings</summary>"
            blocks += [opening, *_finding_table(found), "</details>"]
    return "\n\n".join(blocks) + "\n"


def _program_blocks(case: Case, failure: Failure, repro: str) -> Iterator[str]:
    source = function_source(case.program, case.options.autocast)
    if source.strip() in repro and len(repro) < MAX_ISSUE // 2:
        return
    yield "## The equivalent PyTorch program"
    yield _fenced(source, "python")
    if arguments := statements.failing_arguments(case, failure):
        rows = ([*map(_code, astuple(given)[:-1]), _prose(given.remark)] for given in arguments)
        yield _table(("input", "dtype", "sizes", "strides", "offset", ""), rows)


def _failure_blocks(failure: Failure) -> Iterator[str]:
    raised = failure.kind in ("error", "crash", "timeout")
    yield "## Error" if raised else "## Got and expected"
    message = _without_local_paths(printable(failure.message or failure.error))
    yield _fenced(clipped(message), "text")
    if not failure.elements:
        return
    header = ["storage position" if failure.kind == "mutation" else "index", "got", "expected"]
    if any(map(statements.allowed_range, failure.elements)):
        header.append("allowed for rounding")
    rows = (
        [str(list(wrong.index)), wrong.got, wrong.expected, statements.allowed_range(wrong)]
        for wrong in failure.elements
    )
    yield _table(header, ([_code(cell) for cell in row[: len(header)]] for row in rows))
    if failure.wrong > len(failure.elements):
        yield f"These are the first {len(failure.elements)} of {failure.wrong:,} wrong elements."


def _finding_table(cards: Sequence[Sequence[Finding]]) -> list[str]:
    rows = (
        [
            f"{_prose(finding.title)} {_link(finding.upstream)}".rstrip(),
            _prose(finding.backend),
            f"{hits_of(forms):,}" + f" in {len(forms)} forms" * (len(forms) > 1),
            ", ".join(statements.caveats(finding)),
            _code(finding.path),
        ]
        for forms in cards[:MAX_LISTED]
        for finding in forms[:1]
    )
    header = ("finding", "backend", "hits", "caveats", "folder")
    return [_table(header, rows), *_remainder(len(cards))]


def _remainder(total: int) -> list[str]:
    return [f"And {total - MAX_LISTED:,} more in `index.html`."] if total > MAX_LISTED else []


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _link(address: str) -> str:
    return f"<{address}>" if is_web_address(address) else _code(address)


def _prose(text: str) -> str:
    """One line that GitHub shows as it is written."""
    words = clipped(_without_local_paths(printable(text)), MAX_LINE).split()
    plain = [word == "+" or _PLAIN_WORD.fullmatch(word) is not None for word in words]
    if words and _LIST_MARKER.fullmatch(words[0]):
        plain[0] = False
    runs = []
    for is_plain, pairs in groupby(zip(plain, words, strict=True), key=lambda pair: pair[0]):
        run = " ".join(word for _, word in pairs)
        body = run.rstrip(".,;:") or run
        runs.append(run if is_plain else _code(body) + run[len(body) :])
    return " ".join(runs)


def _code(text: str) -> str:
    line = " ".join(printable(text).split())
    ticks = "`" * (_longest_ticks(line) + 1)
    padding = " " if "`" in line else ""
    return f"{ticks}{padding}{line}{padding}{ticks}" if line else ""


def _fenced(text: str, language: str) -> str:
    body = printable(text).strip("\n")
    fence = "`" * max(3, _longest_ticks(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _without_local_paths(text: str) -> str:
    """`text` with each path cut to its part within a package or the sources, else its name."""

    def shorten(match: re.Match[str]) -> str:
        root = _PACKAGE_ROOT.match(match[0])
        return match[0][root.end() :] if root else match[0].rpartition("/")[2]

    return _ABSOLUTE_PATH.sub(shorten, text)
