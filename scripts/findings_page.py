"""Print harness/known/README.md from the shipped known issues."""

import sys

from fusecheck.settings import SHIPPED
from fusecheck.triage.known import KnownIssue, load_known

COMPILERS = {
    "nvfuser": "nvFuser",
    "inductor": "Inductor",
    "aot_eager": "aot_eager",
    "aoti": "AOTInductor",
    "thunder": "Thunder",
}
INTRODUCTION = """\
# Findings

The shipped known issues, with a row for each root cause. A row describes its smallest case, which
is its first link. A *stated limit* is a gap that the compiler's source already admits, and is not
counted as a defect. Cases whose cause is not known share a compiler's last row.
[Results](../../docs/results.md#findings) has the counts.

Titles, notes and causes are model-labelled, from the cases and the compilers' source; no cause has
been confirmed by a patch. nvFuser and Thunder ran on NVIDIA H100 and H200 GPUs with torch 2.11,
under nvFuser's wheel for torch 2.10. Inductor ran on an x86-64 CPU, and with torch 2.11 on those
GPUs. Thunder also ran on that CPU, with torch 2.10.

To run a case, pass it to `fusecheck replay --backend NAME`. For a script to file, pass it to
`fusecheck check --backend NAME --known none`. Each case's title, note and wrong result are in
[issues.toml](issues.toml), from which `python scripts/findings_page.py` prints
this page.

| Compiler | Cause | Smallest case | Cases |
|---|---|---|---|
"""


def _size(issue: KnownIssue) -> tuple[int, int]:
    if issue.case is None:
        return sys.maxsize, 0
    return len(issue.case.program.nodes), len(issue.case.program.inputs)


def _row(issues: list[KnownIssue]) -> str:
    entries = [issue.entry for issue in sorted(issues, key=_size)]
    smallest = entries[0]
    versions = sorted({version for entry in entries for version in entry.versions})
    cases = [entry.case for entry in entries if entry.case]
    links = [f"[{n}]({case})" for n, case in enumerate(cases, start=1)]
    links += [f"[upstream]({url})" for url in sorted({entry.upstream for entry in entries}) if url]
    cells = (
        f"{COMPILERS[smallest.backend]} {', '.join(versions)}",
        smallest.cause or "not known",
        f"{smallest.title}. {smallest.note}".strip(),
        " ".join(links),
    )
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"


def page() -> str:
    causes: dict[tuple[int, bool, str], list[KnownIssue]] = {}
    for issue in load_known(SHIPPED):
        compiler, cause = list(COMPILERS).index(issue.entry.backend), issue.entry.cause
        causes.setdefault((compiler, not cause, cause.lower()), []).append(issue)
    return INTRODUCTION + "".join(_row(causes[key]) for key in sorted(causes))


if __name__ == "__main__":
    print(page(), end="")
