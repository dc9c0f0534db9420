"""fusecheck export: write findings as plain pytest tests."""

import argparse
from pathlib import Path

from fusecheck.backends.custom import import_user_module
from fusecheck.errors import UsageError
from fusecheck.report.export import tests_source
from fusecheck.report.selection import named_records
from fusecheck.report.text import counted
from fusecheck.storage import replace_text


def main(options: argparse.Namespace) -> int:
    for module in options.imports:
        import_user_module(module)
    out = Path(options.out)
    if out.exists():
        raise UsageError(f"{out} exists, and export would overwrite it. Name a new file.")
    records = named_records(options.paths)
    if not records:
        raise UsageError("there is no new finding to export. For a known one, name its folder.")
    replace_text(out, tests_source(records))
    print(f"{counted(len({record.finding.id for record in records}), 'test')} written to {out}")
    return 0
