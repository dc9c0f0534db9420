"""fusecheck accept: add findings to a known-issues file."""

import argparse
from dataclasses import replace
from pathlib import Path

from fusecheck.backends.custom import import_user_module
from fusecheck.errors import UsageError
from fusecheck.report.selection import named_records
from fusecheck.report.text import printable
from fusecheck.settings import LOCAL, WORDS
from fusecheck.triage.accepting import append_entry, entry_for


def main(options: argparse.Namespace) -> int:
    if options.known in WORDS:
        raise UsageError(
            f"accept cannot add to {options.known!r}. Give --known a file of your own, "
            f"or leave it out for {LOCAL}."
        )
    for module in options.imports:
        import_user_module(module)
    file = Path(options.known or LOCAL)
    records = named_records(options.paths)
    if len({record.finding.cause for record in records}) > 1 and (
        options.title or options.upstream
    ):
        raise UsageError("--title and --upstream describe one cause. Accept them one at a time.")
    if not records:
        print("There is no new finding to accept.")
    for record in records:
        finding = record.finding
        if finding.signature.is_provisional:
            problem = (
                f"{finding.id} was not shrunk, so nothing tells its defect from others. Run "
                "`fusecheck check` on its case.json, and accept what that reports."
            )
            if len(records) == 1:
                raise UsageError(problem)
            print(f"skipped: {problem}")
            continue
        case = None if finding.as_written else record.case
        entry = entry_for(finding, case is not None, f"{file.stem}-cases")
        entry = replace(
            entry, title=options.title or entry.title, upstream=options.upstream or entry.upstream
        )
        outcome = "added to" if append_entry(file, entry, case) else "already in"
        print(f"{finding.id} {outcome} {file}: {printable(entry.title)}")
    return 0
