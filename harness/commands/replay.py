"""fusecheck replay: run saved cases again, on their own backend or another."""

import argparse
import contextlib
from pathlib import Path

from fusecheck.backends import BUILT_IN
from fusecheck.backends.custom import import_user_module
from fusecheck.errors import UsageError
from fusecheck.ir.verdict import Verdict
from fusecheck.ops.casefile import load_case
from fusecheck.report.folder import finding_folders, read_finding
from fusecheck.report.page import printable
from fusecheck.runner import machine
from fusecheck.runner.checker import Checker, Target
from fusecheck.runner.settings import settle
from fusecheck.runner.submission import require_runnable
from fusecheck.triage.shrink import RACE_REPEATS


def main(options: argparse.Namespace) -> int:
    for module in options.imports:
        import_user_module(module)
    files = [file for name in options.paths for file in _case_files(Path(name))]
    jobs = [(file, load_case(file), _targets(file, options)) for file in files]
    for file, case, _ in jobs:
        require_runnable(case, str(file))
    statuses = set()
    with contextlib.ExitStack() as stack:
        checkers: dict[Target, Checker] = {}
        for file, case, targets in jobs:
            for target in targets:
                if target not in checkers:
                    checkers[target] = stack.enter_context(Checker(target))
                verdict = checkers[target].check(case, repeats=RACE_REPEATS)
                statuses.add(verdict.status)
                print(
                    f"{file} on {target.backend} ({target.device}): {_outcome(verdict)}", flush=True
                )
    return 1 if "failed" in statuses else 0 if statuses == {"passed"} else 2


def _case_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    folders = [path] if (path / "case.json").exists() else finding_folders(path)
    files = [folder / "case.json" for folder in folders if (folder / "case.json").exists()]
    if not files:
        raise UsageError(
            f"{path} holds no case.json. Name a finding's folder or a run's; a finding that was "
            "checked as written is replayed by running its repro.py."
        )
    return files


def _targets(file: Path, options: argparse.Namespace) -> list[Target]:
    backends, device = options.backend, options.device
    if not backends and (file.parent / "finding.json").exists():
        finding = read_finding(file.parent)
        backends = [finding.backend]
        device = device or (finding.device if machine.gpu_count() else "cpu")
        if finding.backend not in BUILT_IN:
            print(f"Using the backend that the finding names: {printable(finding.backend)}")
    settings = settle(backends, device, timeout=options.timeout, imports=options.imports)
    return [settings.target(backend) for backend in settings.backends]


def _outcome(verdict: Verdict) -> str:
    if failure := verdict.failure:
        lines = [f"FAILS ({failure.kind}) in call {failure.call + 1}: {printable(failure.message)}"]
        lines += [
            f"  at {list(e.index)}: got {e.got}, expected {e.expected}" for e in failure.elements
        ]
        return "\n".join(lines)
    return (
        "passes"
        if verdict.status == "passed"
        else f"NOT CHECKED ({verdict.status}): {verdict.reason}"
    )
