"""fusecheck report: one page from several runs, or from one that was killed."""

import argparse
from pathlib import Path

from fusecheck.backends.custom import import_user_module
from fusecheck.report.folder import append_job_summary
from fusecheck.report.terminal import closing_lines
from fusecheck.store.merge import merge_runs


def main(options: argparse.Namespace) -> int:
    for module in options.imports:
        import_user_module(module)
    out = Path(options.out) if options.out else None
    summary, folder = merge_runs([Path(run) for run in options.runs], out, options.imports)
    append_job_summary(summary)
    print(*closing_lines(summary, folder, options.imports), sep="\n")
    return summary.verdict.status
