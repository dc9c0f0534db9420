"""The findings that a command line names: by their folder, their cause or their run."""

from collections.abc import Iterable
from pathlib import Path

from fusecheck.errors import UsageError
from fusecheck.ir.signature import CAUSE
from fusecheck.report.folder import REPORTS, Record, in_reading_order, read_record, read_run


def named_records(names: Iterable[str]) -> list[Record]:
    """A run stands for its new findings and regressions. A bare cause is of the latest run."""
    return [record for name in names for record in _records(Path(name))]


def _records(path: Path) -> list[Record]:
    if path.name.startswith(CAUSE) and not path.exists():
        run = path.parent if path.parent.parts else REPORTS / "latest"
        found = [record for record in read_run(run)[1] if record.finding.cause == path.name]
        if not found:
            raise UsageError(f"{run} has no finding of {path.name}. Write it as RUN/{path.name}.")
        return in_reading_order(found)
    folder = path.parent if path.is_file() else path
    if (folder / "finding.json").exists():
        return [read_record(folder)]
    return [record for record in read_run(folder)[1] if record.finding.is_red("new")]
