"""fusecheck kernel: a hand-written kernel against its reference."""

import argparse
import shlex
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from fusecheck.check.kernel.judge import Judge
from fusecheck.check.kernel.repro import repro_source
from fusecheck.check.kernel.runner import Runner
from fusecheck.check.kernel.search import Budget, Search
from fusecheck.check.kernel.shrink import Defect
from fusecheck.check.kernel.subject import read_subject
from fusecheck.check.kernel.verdict import (
    details_of,
    input_lines,
    remarks_of,
    rows_of,
    table_lines,
    title_of,
    verdict_of,
)
from fusecheck.execution import jobs
from fusecheck.execution.build import own_build
from fusecheck.execution.executor import Executor
from fusecheck.execution.interrupts import Interrupts
from fusecheck.execution.sandbox import Sandbox
from fusecheck.ir.finding import KERNEL, Finding, Summary, Totals
from fusecheck.ir.signature import Signature
from fusecheck.readers.pytorch.text import text_for_device
from fusecheck.readers.source_file import read_source
from fusecheck.report.folder import Record, RunFolder, append_job_summary, finding_path
from fusecheck.report.text import printable
from fusecheck.settings import settle

PRELOADED = (__name__,)
# A repro compiles the kernel again, and may build an extension.
_REPRO_SECONDS = 450.0


def _environment(judge: Judge) -> dict[str, str]:
    triton = {"triton": sys.modules["triton"].__version__} if "triton" in sys.modules else {}
    return triton | jobs.environment(judge.subject.device)


class KernelCheck:
    """One file's check. Creating one loads the file, and raises UsageError."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._path = options, Path(options.file)
        budget = Budget(options.seconds, options.inputs)
        # No compiler is under test, so the backend is one that every torch has.
        settings = settle(
            ["aot_eager"],
            options.device,
            seed=options.seed,
            timeout=options.timeout,
            out=options.out,
        )
        self._settings, device = settings, settings.device
        self._text = read_source(self._path)
        if device == "cpu":
            self._text = text_for_device(self._text, device)
        build = own_build(PRELOADED, 0)
        target = replace(settings.target("aot_eager"), timeout=_REPRO_SECONDS)
        self._scripts = Executor(target, build)
        set_up = partial(jobs.set_up_like_parent, device, {}, Path.cwd(), sys.path, [])
        read = partial(read_subject, self._text, options.file, device)
        self.runner = Runner(Sandbox(build, set_up), read, options.timeout)
        self.search = Search(self.runner, settings.seed, budget)
        self._environment = self.runner.ask(_environment)
        self._started = datetime.now(UTC).isoformat(timespec="seconds")
        self._records: list[Record] = []

    def _repro(self, defect: Defect) -> str:
        file = self._text, str(self._path.resolve())
        limit = self.runner.limit(defect.trial)
        return str(
            self.runner.ask(repro_source, self.runner.plan, defect, *file, limit, self._environment)
        )

    def confirm(self, defect: Defect) -> bool:
        return self._scripts.run_script(self._repro(defect)).outcome == "failed"

    def _record(self, defect: Defect) -> Record:
        failure, plan = defect.failure, self.runner.plan
        signature = Signature(KERNEL, failure.kind, failure.error, tuple(map(str, defect.needs)))
        notes = ["Its bounds are estimated."] * bool(failure.wrong)
        finding = Finding(
            *(signature.id, KERNEL, failure.kind, "new", 1, (), finding_path(signature.id)),
            *(title_of(defect, plan), self._settings.device, signature, failure),
            confirmed=defect.confirmed,
            repro_fails=defect.confirmed,
            shrunk=defect.shrunk,
            as_written=True,
            notes=(*input_lines(defect, self.runner), *notes),
            environment=self._environment,
        )
        return Record(finding, None, self._repro(defect))

    def _summary(self, is_complete: bool) -> Summary:
        search, options = self.search, self._options
        counts, verdict = search.counts, verdict_of(search, is_complete)
        table = {
            f"{row}: {status}": dict.fromkeys(values, 1)
            for row, cells in rows_of(search).items()
            for status, values in cells.items()
        }
        totals = Totals(
            *(KERNEL, self._settings.device, counts["right"] + counts["wrong"]),
            unsupported=counts["refused"] + counts["fell back"],
            failed=counts["wrong"],
            float_elements=search.usual.elements,
            decided_elements=search.usual.decided,
            seconds=round(time.time() - options.began, 2),
            environment=self._environment,
            coverage=table,
        )
        given = {name: getattr(options, name) for name in ("seed", "seconds", "inputs", "timeout")}
        flags = [f"--{name}={value}" for name, value in given.items() if value is not None]
        command = shlex.join(
            ["fusecheck", "kernel", options.file, f"--device={totals.device}", *flags]
        )
        return Summary(
            *(self._settings.seed, (totals,), tuple(record.finding for record in self._records)),
            complete=is_complete,
            started=self._started,
            commands=(command,),
            problems=verdict.doubts,
            file=options.file,
            remarks=tuple(remarks_of(search)),
            verdict=verdict,
        )

    def report(self) -> int:
        """Search, and write and print the report however that ends. Returns the exit status."""
        folder, interrupts, is_complete = RunFolder(self._settings.out), Interrupts(), False
        try:
            interrupts.install()
            for defect in self.search.run(self.confirm):
                self._records.append(record := self._record(defect))
                folder.save(record)
                repro = shlex.quote(str(folder.path / record.finding.path / "repro.py"))
                lines = [record.finding.title, *details_of(defect, self.runner), f"python {repro}"]
                print(*map(printable, lines), sep="\n  ", end="\n\n", flush=True)
            is_complete = True
        except KeyboardInterrupt:
            pass
        finally:
            interrupts.uninstall()
            summary = self._summary(is_complete)
            folder.save_summary(summary)
            folder.save_page(summary, self._records)
            append_job_summary(summary)
        verdict = summary.verdict
        lines = [*summary.remarks, *(f"WARNING: {doubt}" for doubt in verdict.doubts)]
        lines.append(f"{verdict.headline} | {folder.path / 'index.html'}")
        print(*table_lines(self.search), "", *map(printable, lines), sep="\n")
        return verdict.status


def main(options: argparse.Namespace) -> int:
    check = KernelCheck(options)
    try:
        return check.report()
    finally:
        check.runner.restart()
