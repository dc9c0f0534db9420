"""The GitHub job summary, and the Markdown that keeps any text as text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from fusecheck.ir.finding import Aimed, Finding, Summary
from fusecheck.report import statements
from fusecheck.report.cards import causes, hits_of
from fusecheck.report.changes import most_telling_first, outcome
from fusecheck.report.text import clipped, is_web_address, printable

# A job summary is for a glance; index.html has the rest.
MAX_LISTED = 20
MAX_LINE = 1000
MAX_DIFF = 3000

_HEADINGS = {"regression": "Regressions", "new": "New", "known": "Known"}
# Words that mean nothing to Markdown or to GitHub. All others go in code spans: backslashes
# would not stop GitHub from notifying @someone or linking #123.
_PLAIN_WORD = re.compile(
    r"""(?!.*(?:gh-\d|www\.))[("']*[^\W_]+(?:[-+_'./,=][^\W_]+)*%?[)"']*[.,;:?!]?""", re.IGNORECASE
)
_LIST_MARKER = re.compile(r"\d+[.)]|\+")
_ABSOLUTE_PATH = re.compile(r"(?<![\w./)\]<>-])(?:/[\w.+@~-]+){2,}")
_PACKAGE_ROOT = re.compile(r".*/(?:site|dist)-packages/|.*?/(?=csrc/)")


def job_summary(summary: Summary) -> str:
    groups = {label: causes(summary, label) for label in ("regression", "new", "known")}
    totals = f"{len(groups['new'])} new, {len(groups['known'])} known, {len(summary.fixed)} fixed"
    red = [
        label for label, found in groups.items() if found and found[0][0].is_red(summary.fail_on)
    ]
    blocks = [
        f"## fusecheck: {prose(summary.verdict.headline)}",
        *(f"> [!WARNING]\n> {prose(warning)}" for warning in summary.verdict.doubts),
        "; ".join(filter(None, (totals, statements.seed_text(summary)))) + ".",
    ]
    for label in red:
        blocks += [f"### {_HEADINGS[label]}", *_finding_table(groups[label])]
    if aimed := most_telling_first(a for totals in summary.lanes for a in totals.aimed):
        blocks += ["### Changes", *(b for a in aimed[:MAX_LISTED] for b in _annotated(a))]
        blocks += _remainder(len(aimed))
    blocks += map(prose, statements.run_remarks(summary))
    if summary.fixed:
        fixed = [
            f"{prose(issue.backend)}: {prose(issue.title)} {link(issue.upstream)}".rstrip()
            for issue in summary.fixed[:MAX_LISTED]
        ]
        blocks += ["### Fixed", bullets(fixed), *_remainder(len(summary.fixed))]
    if summary.lanes:
        columns = ("programs", "calls", "programs/min", "failed", "unsupported")
        shown = columns if not summary.of_kernels else (*statements.rates(summary.lanes[0], True),)
        rows = [
            [prose(each.backend), prose(each.device), *map(figures.__getitem__, shown)]
            for each in summary.lanes
            for figures in [statements.rates(each, summary.of_kernels)]
        ]
        blocks += ["### Checked", table(("backend", "device", *shown), rows)]
    for label, found in groups.items():
        if found and label not in red:
            opening = f"<details><summary>{_HEADINGS[label]} findings</summary>"
            blocks += [opening, *_finding_table(found), "</details>"]
    return "\n\n".join(blocks) + "\n"


def _finding_table(cards: Sequence[Sequence[Finding]]) -> list[str]:
    rows = (
        [
            f"{prose(finding.title)} {link(finding.upstream)}".rstrip(),
            prose(finding.backend),
            f"{hits_of(forms):,}" + f" in {len(forms)} forms" * (len(forms) > 1),
            ", ".join(statements.caveats(finding)),
            code(finding.path),
        ]
        for forms in cards[:MAX_LISTED]
        for finding in forms[:1]
    )
    header = ("finding", "backend", "hits", "caveats", "folder")
    return [table(header, rows), *_remainder(len(cards))]


def _annotated(aimed: Aimed) -> Iterator[str]:
    yield f"{code(aimed.name)}: {outcome(aimed)}"
    if aimed.diff:
        yield fenced(clipped(aimed.diff, MAX_DIFF), "diff")
    if aimed.example and not aimed.cause:
        yield "<details><summary>What it does to one program</summary>"
        yield fenced(clipped(aimed.example, MAX_DIFF), "python")
        yield fenced(clipped(aimed.example_diff, MAX_DIFF), "diff")
        yield "</details>"


def _remainder(total: int) -> list[str]:
    return [f"And {total - MAX_LISTED:,} more in `index.html`."] if total > MAX_LISTED else []


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def link(address: str) -> str:
    return f"<{address}>" if is_web_address(address) else code(address)


def prose(text: str) -> str:
    """One line that GitHub shows as it is written."""
    words = clipped(without_local_paths(printable(text)), MAX_LINE).split()
    plain = [word == "+" or _PLAIN_WORD.fullmatch(word) is not None for word in words]
    if words and _LIST_MARKER.fullmatch(words[0]):
        plain[0] = False
    runs = []
    for is_plain, pairs in groupby(zip(plain, words, strict=True), key=lambda pair: pair[0]):
        run = " ".join(word for _, word in pairs)
        body = run.rstrip(".,;:") or run
        runs.append(run if is_plain else code(body) + run[len(body) :])
    return " ".join(runs)


def code(text: str) -> str:
    line = " ".join(printable(text).split())
    ticks = "`" * (_longest_ticks(line) + 1)
    padding = " " if "`" in line else ""
    return f"{ticks}{padding}{line}{padding}{ticks}" if line else ""


def fenced(text: str, language: str) -> str:
    body = printable(text).strip("\n")
    fence = "`" * max(3, _longest_ticks(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def without_local_paths(text: str) -> str:
    """`text` with each path cut to its part within a package or the sources, else its name."""

    def shorten(match: re.Match[str]) -> str:
        root = _PACKAGE_ROOT.match(match[0])
        return match[0][root.end() :] if root else match[0].rpartition("/")[2]

    return _ABSOLUTE_PATH.sub(shorten, text)
