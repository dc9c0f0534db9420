"""fusecheck replay: run saved cases again, on their own backend or another."""

import argparse
import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

from fusecheck.backends import BUILT_IN, backend_name
from fusecheck.backends.custom import import_user_module
from fusecheck.check.submission import require_runnable
from fusecheck.errors import UsageError
from fusecheck.execution import machine
from fusecheck.execution.executor import Executor, Target
from fusecheck.ir.case import Case
from fusecheck.ir.codec import read_text
from fusecheck.ir.finding import KERNEL
from fusecheck.ir.signature import Signature, same_symptom
from fusecheck.ir.verdict import Verdict
from fusecheck.ops.casefile import load_case
from fusecheck.reduce.shrink import RACE_REPEATS
from fusecheck.report.folder import finding_folders, read_finding
from fusecheck.report.text import printable
from fusecheck.settings import settle


@dataclass(frozen=True)
class _Job:
    file: Path
    targets: tuple[Target, ...] = ()
    # A case, or else the text of a repro, or else why neither can be checked.
    case: Case | None = None
    repro: str = ""
    obstacle: str = ""
    signature: Signature | None = None
    tries: int = 1
    # What is under test, if that is not the target's backend.
    label: str = ""


def main(options: argparse.Namespace) -> int:
    for module in options.imports:
        import_user_module(module)
    jobs = [_job(file, options) for name in options.paths for file in _case_files(Path(name))]
    statuses: set[str] = set()
    with contextlib.ExitStack() as stack:
        executors: dict[Target, Executor] = {}
        for job in jobs:
            if job.obstacle:
                statuses.add("unsupported")
                print(f"{job.file}: NOT CHECKED: {printable(job.obstacle)}", flush=True)
            for target in job.targets:
                if target not in executors:
                    executors[target] = stack.enter_context(Executor(target))
                if job.case:
                    verdict = _verdict(executors[target], job.case, job.tries)
                    status, outcome = str(verdict.status), _outcome(verdict)
                    if options.git_bisect and _is_another_failure(verdict, job.signature):
                        status, outcome = "other", f"NOT CHECKED, as it {outcome}"
                else:
                    print(
                        f"Running the code in {job.file}, as the finding has no case.", flush=True
                    )
                    run = executors[target].run_script(job.repro)
                    status, said = run.outcome, printable(run.last_line)
                    words = {"passed": "passes", "failed": f"FAILS: {said}"}
                    outcome = words.get(status, f"NOT CHECKED: the script cannot run: {said}")
                statuses.add(status)
                backend = job.label or target.backend
                print(f"{job.file} on {backend} ({target.device}): {outcome}", flush=True)
    return 1 if "failed" in statuses else 0 if statuses == {"passed"} else 2


def _verdict(executor: Executor, case: Case, tries: int) -> Verdict:
    for attempt in range(tries):
        verdict = executor.check(case, repeats=RACE_REPEATS, fresh=attempt > 0)
        if verdict.status != "passed":
            break
    return verdict


def _case_files(path: Path) -> list[Path]:
    """The case.json files under `path`. That of an as-written finding need not exist."""
    if path.suffix.lower() == ".toml":
        raise UsageError(
            f"{path} lists known issues, and replay takes cases. Name the case.json that an entry "
            "points to, or give this file to `fusecheck run --known`."
        )
    if not path.is_dir():
        return [path]
    is_finding = (path / "case.json").exists() or (path / "finding.json").exists()
    folders = [path] if is_finding else finding_folders(path)
    if not folders and (path / "summary.json").exists():
        raise UsageError(f"the run in {path} has no findings, so there is nothing to replay.")
    if not folders:
        raise UsageError(f"{path} holds no case.json. Name a finding's folder or a run's.")
    return [folder / "case.json" for folder in folders]


def _job(file: Path, options: argparse.Namespace) -> _Job:
    folder = file.parent
    finding = read_finding(folder) if (folder / "finding.json").exists() else None
    if finding and not options.timeout:
        options = argparse.Namespace(**vars(options) | {"timeout": finding.timeout})
    hash_seed = finding.hash_seed if finding else None
    if finding and finding.device != "cpu" and not options.device and not machine.gpu_count():
        obstacle = f"it was found on {finding.device}, and torch sees no GPU here."
        advice = " Add --device cpu to try it on the CPU." * (not finding.as_written)
        return _Job(folder, obstacle=obstacle + advice)
    if finding and finding.as_written and file.name == "case.json":
        if set(map(backend_name, options.backends)) - {finding.backend} or options.device not in (
            None,
            finding.device,
        ):
            obstacle = (
                f"it has no case, and its repro.py runs only {finding.backend} on "
                f"{finding.device}. For another, run `fusecheck check` on the original file."
            )
            return _Job(folder, obstacle=obstacle)
        repro = folder / "repro.py"
        # A kernel's repro needs no compiler, so any backend's process can run it.
        backend = "aot_eager" if finding.backend == KERNEL else finding.backend
        targets = _targets([backend], finding.device, options, hash_seed)
        return _Job(repro, targets, repro=read_text(repro), label=finding.backend)
    case = load_case(file)
    require_runnable(case, str(file))
    signature, tries = (finding.signature, finding.tries) if finding else (None, 1)
    if finding and not options.backends:
        if finding.backend not in BUILT_IN:
            print(f"Using the backend that the finding names: {printable(finding.backend)}")
        return _Job(
            file,
            _targets([finding.backend], options.device or finding.device, options, hash_seed),
            case,
            signature=signature,
            tries=tries,
        )
    targets = _targets(options.backends, options.device, options, hash_seed)
    return _Job(file, targets, case, signature=signature, tries=tries)


def _targets(
    backends: list[str], device: str | None, options: argparse.Namespace, hash_seed: int | None
) -> tuple[Target, ...]:
    settings = settle(
        backends, device, seed=hash_seed, timeout=options.timeout, imports=options.imports
    )
    return tuple(settings.target(backend) for backend in settings.backends)


def _is_another_failure(verdict: Verdict, signature: Signature | None) -> bool:
    """Whether the case fails, but not as its finding does. An error's wording may have changed."""
    if signature is None or not verdict.failures:
        return False
    return not any(same_symptom(replace(signature, error=f.error), f) for f in verdict.failures)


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
