"""Rewrite the shipped known issues with an entry for each cause, from blame_known.py's files.

Cases with one label share an entry, which covers each cause that their evidence gives. A case
without a label joins the first entry that covers its cause. Prints how causes and labels agree.
"""

import argparse
import itertools
import json
from collections import Counter
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import tomlkit

from fusecheck.backends import driver_named
from fusecheck.ir import codec
from fusecheck.ir.finding import Blame
from fusecheck.ir.verdict import Failure
from fusecheck.settings import SHIPPED
from fusecheck.triage.accepting import fields_of
from fusecheck.triage.causes import cause_of
from fusecheck.triage.known import Entry, Form, KnownIssue, load_known

HEADER = """\
# Defects of the compiler versions that fusecheck is tested on. Titles, notes and the labels in
# `cause` are model-labelled. scripts/regroup_known.py writes `cause_id` and `covers`.
# After an edit, run: python scripts/findings_page.py > harness/known/README.md
format = 3
"""
Measured = tuple[KnownIssue, str]


def _cause(issue: KnownIssue, found: dict[str, Any]) -> str:
    entry = issue.entry
    if not (issue.case and found.get("blame")):
        return entry.signature.own_cause
    failure = codec.decode(Failure, found["failure"], entry.case)
    blame = codec.decode(Blame, found["blame"], entry.case)
    return cause_of(driver_named(entry.backend), entry.signature, issue.case, failure, blame)


def _groups(measured: list[Measured]) -> list[list[Measured]]:
    groups: dict[tuple[str, str], list[Measured]] = {}
    homes: dict[str, tuple[str, str]] = {}
    for issue, cause in sorted(measured, key=lambda pair: not pair[0].entry.cause):
        backend, label = issue.entry.backend, issue.entry.cause
        key = (backend, label) if label else homes.get(cause, (backend, f"~{cause}"))
        homes.setdefault(cause, key)
        groups.setdefault(key, []).append((issue, cause))
    return [sorted(groups[key], key=_size) for key in sorted(groups)]


def _size(pair: Measured) -> tuple[bool, int, int]:
    case = pair[0].case
    assert case is not None
    return not pair[0].entry.cause, len(case.program.nodes), len(case.program.inputs)


def _tables(group: list[Measured]) -> list[str]:
    first, *others = (issue.entry for issue, _ in group)
    covers = tuple(sorted({c for i, c in group if c != i.entry.signature.own_cause}))
    head = replace(first, cause_id="", covers=covers)
    lines = ["", f"# {head.signature.id}", "[[issue]]", _rows(head)]
    for entry in others:
        lines += ["", f"# {entry.signature.id}", "[[issue.also]]", _rows(_form(entry))]
    return lines


def _rows(table: Entry | Form) -> str:
    return tomlkit.dumps(fields_of(table)).rstrip("\n")


def _form(entry: Entry) -> Form:
    return Form(**{field.name: getattr(entry, field.name) for field in fields(Form)})


def _print_agreement(measured: list[Measured]) -> None:
    labelled = [(cause, (i.entry.backend, i.entry.cause)) for i, cause in measured if i.entry.cause]
    pairs = Counter((a[0] == b[0], a[1] == b[1]) for a, b in itertools.combinations(labelled, 2))
    both = pairs[True, True]
    print(f"{len(measured)} cases, {len({cause for _, cause in measured})} causes")
    print(f"pairs of one cause that have one label: {both} of {both + pairs[True, False]}")
    print(f"pairs of one label that have one cause: {both} of {both + pairs[False, True]}")
    for cause in sorted({cause for cause, _ in labelled}):
        if len(labels := Counter(label[1] for each, label in labelled if each == cause)) > 1:
            print(f"{cause} has several labels: {dict(labels)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    rows = [json.loads(line) for file in parser.parse_args().files for line in file.open()]
    found = {row["case"]: row for row in rows}
    measured = [(i, _cause(i, found.get(i.entry.case, {}))) for i in load_known(SHIPPED)]
    groups = _groups(measured)
    lines = [line for group in groups for line in _tables(group)]
    SHIPPED.write_text(HEADER + "\n".join(lines) + "\n", encoding="utf-8")
    _print_agreement(measured)
    print(f"{len(groups)} entries")


if __name__ == "__main__":
    main()
