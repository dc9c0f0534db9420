"""A run's output folder. Every finding is whole on disk from the moment it is found."""

import itertools
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fusecheck import storage
from fusecheck.errors import UsageError
from fusecheck.ir import codec
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Finding, Summary
from fusecheck.ops.casefile import case_json, load_case
from fusecheck.report.issue import issue_markdown
from fusecheck.report.markdown import job_summary
from fusecheck.report.page import render_page

FORMAT = 3
REPORTS = Path("reports")
_OURS = ("summary.json", "index.html", "findings", "faults", "unfinished")
_PLAIN_ID = re.compile(r"[a-z0-9-]{1,80}")


@dataclass(frozen=True)
class Record:
    """A finding with its files. It has no case if a user's function could not be traced."""

    finding: Finding
    case: Case | None
    repro: str
    # The text of each of the finding's artifacts, by its name.
    artifacts: dict[str, str] = field(default_factory=dict)

    def changed(self, **fields: Any) -> "Record":
        return replace(self, finding=replace(self.finding, **fields))


def finding_path(identity: str) -> str:
    return f"findings/{identity}"


def _document(record: Finding | Summary) -> str:
    return codec.dumps({"format": FORMAT, **codec.encode(record)}) + "\n"


class RunFolder:
    """The folder that one run writes to."""

    def __init__(self, out: Path | None) -> None:
        """Claims `out`, or a new folder under reports/. Raises UsageError rather than overwrite."""
        self.path = self._claim(out) if out else self._claim_new()
        if out is None:
            storage.point_link(REPORTS / "latest", self.path.name)

    @staticmethod
    def _claim(out: Path) -> Path:
        with storage.writing(out):
            if out.exists() and not out.is_dir():
                raise UsageError(f"{out} is a file. Name a folder for the output.")
            out.mkdir(parents=True, exist_ok=True)
            try:
                if any(os.path.lexists(out / name) for name in _OURS):
                    raise FileExistsError
                with (out / "summary.json").open("x") as file:
                    file.write(_document(Summary(None, (), (), complete=False)))
            except FileExistsError:
                taken = next(name for name in _OURS if os.path.lexists(out / name))
                raise UsageError(
                    f"{out} already holds {taken}, which this run would overwrite. "
                    "Name a new folder for the output."
                ) from None
        return out

    def _claim_new(self) -> Path:
        stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S")
        with storage.writing(REPORTS):
            REPORTS.mkdir(exist_ok=True)
            for attempt in itertools.count(1):
                path = REPORTS / (stamp if attempt == 1 else f"{stamp}-{attempt}")
                try:
                    path.mkdir()
                except FileExistsError:
                    continue
                break
        return self._claim(path)

    def save(self, record: Record) -> None:
        finding, case = record.finding, record.case
        files = {"repro.py": record.repro, "issue.md": issue_markdown(finding, case, record.repro)}
        files |= {"case.json": case_json(case)} if case else {}
        files |= {f"artifacts/{name}": text for name, text in record.artifacts.items()}
        files["finding.json"] = _document(finding)
        folder = self.path / finding.path
        if not folder.exists():
            storage.create_folder(folder, files)
            return
        for name, text in files.items():
            storage.replace_text(folder / name, text)
        for path in folder.glob("artifacts/*"):
            if path.name not in record.artifacts:
                with storage.writing(path):
                    path.unlink()

    def save_finding(self, finding: Finding) -> None:
        storage.replace_text(self.path / finding.path / "finding.json", _document(finding))

    def remove(self, finding: Finding) -> None:
        storage.remove_folder(self.path / finding.path)

    def save_aside(self, name: str, case: Case | None, reason: str) -> None:
        """Save a case that is no finding, such as a fault of ours, in the folder `name`."""
        files = {"reason.txt": reason + "\n"} | ({"case.json": case_json(case)} if case else {})
        storage.create_folder(self.path / name, files)

    def gather_asides(self, runs: Sequence[Path]) -> None:
        for (number, run), group in itertools.product(enumerate(runs, 1), ("faults", "unfinished")):
            for aside in (run / group).glob("[!.]*/"):
                copy = self.path / group / f"{number}-{aside.name}"
                with storage.writing(copy):
                    shutil.copytree(aside, copy, symlinks=True)

    def save_summary(self, summary: Summary) -> None:
        storage.replace_text(self.path / "summary.json", _document(summary))

    def save_page(
        self, summary: Summary, records: list[Record], imports: Sequence[str] = ()
    ) -> None:
        cases = {record.finding.id: record.case for record in records if record.case}
        repros = {record.finding.id: record.repro for record in records}
        page = render_page(summary, cases, repros, imports)
        storage.replace_text(self.path / "index.html", page)


def append_job_summary(summary: Summary) -> None:
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        with storage.writing(Path(name)), Path(name).open("a", encoding="utf-8") as file:
            file.write(job_summary(summary))


def read_finding(folder: Path) -> Finding:
    path = folder / "finding.json"
    finding = codec.decode(Finding, codec.read_document(path, FORMAT), f"{path}: finding")
    if not _PLAIN_ID.fullmatch(finding.id):
        raise UsageError(f"{path}: an id may hold only lower-case letters, digits and hyphens.")
    return replace(finding, path=finding_path(finding.id))


def read_record(folder: Path) -> Record:
    case = folder / "case.json"
    repro = codec.read_text(folder / "repro.py")
    files = sorted(path for path in folder.glob("artifacts/[!.]*") if path.is_file())
    artifacts = {path.name: path.read_text(encoding="utf-8", errors="replace") for path in files}
    finding = replace(read_finding(folder), artifacts=tuple(artifacts))
    return Record(finding, load_case(case) if case.exists() else None, repro, artifacts)


def finding_folders(run: Path) -> list[Path]:
    found = (path.parent for path in (run / "findings").glob("*/finding.json"))
    return sorted(folder for folder in found if not folder.name.startswith("."))


def read_run(run: Path) -> tuple[Summary, list[Record]]:
    """The folders say which findings there are, since a killed run's summary may lag behind."""
    path = run / "summary.json"
    if not path.is_file():
        raise UsageError(
            f"{run} has no summary.json. Name the folder of a run, such as reports/latest."
        )
    summary = codec.decode(Summary, codec.read_document(path, FORMAT), f"{path}: summary")
    hits = {finding.id: finding.hits for finding in summary.findings}
    records = [read_record(folder) for folder in finding_folders(run)]
    if summary.complete and (lost := hits.keys() - {record.finding.id for record in records}):
        raise UsageError(f"{run} lacks the folder {finding_path(min(lost))}. Copy the whole run.")
    return summary, [
        r.changed(hits=max(r.finding.hits, hits.get(r.finding.id, 0))) for r in records
    ]


def in_reading_order(records: list[Record]) -> list[Record]:
    return sorted(
        records,
        key=lambda r: (
            r.finding.change != "regression",
            r.finding.status != "new",
            -r.finding.hits,
            r.finding.id,
        ),
    )
