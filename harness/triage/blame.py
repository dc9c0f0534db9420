"""Asking the compiler where a shrunk case's fault lies, and keeping the evidence."""

import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fusecheck.backends.inquiry import Inquiry
from fusecheck.change.hunks import Hunk
from fusecheck.execution.command import START_SECONDS, run_script
from fusecheck.execution.executor import Executor
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Blame, Place
from fusecheck.ir.verdict import Failure, Verdict
from fusecheck.reduce.shrink import repeats_for
from fusecheck.report.text import clipped

MAX_ARTIFACT = 500_000
_SANITIZER_ERROR = re.compile(r"^=+ (Invalid .*|Misaligned .*)\n=+ +(at .*)", re.MULTILINE)


@dataclass(frozen=True)
class Blamed:
    # None where the backend has no way to tell.
    blame: Blame | None
    location: str
    # The text of each file, by its name.
    artifacts: dict[str, str]


def blamed(executor: Executor, case: Case, failure: Failure, traceback: str = "") -> Blamed:
    """What the backend's experiments on the case show, with the files that they left."""
    timeout = executor.target.timeout_when_seeking(failure.kind)

    def check(fresh: bool = False, **how: Any) -> Verdict:
        repeats = repeats_for(case, failure)
        verdict = executor.check(case, fresh=fresh, repeats=repeats, timeout=timeout, **how)
        if fresh:
            # It was set up to be watched.
            executor.restart()
        return verdict

    with tempfile.TemporaryDirectory(prefix="fusecheck-") as folder:
        inquiry = Inquiry(case, failure, check, Path(folder))
        found = executor.driver.blame(inquiry)
        files = {path.name: path.read_text(errors="replace") for path in Path(folder).iterdir()}
    files["traceback.txt"] = traceback
    artifacts = {name: clipped(text, MAX_ARTIFACT) for name, text in sorted(files.items()) if text}
    if found is None:
        return Blamed(None, "", artifacts)
    blame, location = found
    location += " The search stopped at its limit." * (not inquiry.finished)
    return Blamed(replace(blame, compiles=inquiry.compiles), location, artifacts)


def blamed_on(hunks: Sequence[Hunk], traceback: str) -> Blamed:
    places = " and ".join(f"{hunk.file}:{hunk.line}" for hunk in hunks)
    changes = "change" if len(hunks) == 1 else "changes, taken out together,"
    diff = "\n".join(f"+++ {hunk.file}:{hunk.line}\n{hunk.diff}" for hunk in hunks)
    files = {"change.diff": diff, "traceback.txt": traceback}
    return Blamed(
        Blame(change=Place(hunks[0].file, hunks[0].line)),
        f"It passes without the {changes} at {places}.",
        {name: clipped(text, MAX_ARTIFACT) for name, text in files.items() if text},
    )


def with_sanitizer_report(
    found: Blamed, executor: Executor, failure: Failure, repro: str
) -> Blamed:
    """`found` with compute-sanitizer's first error, for a kernel's crash, if it is installed."""
    tool = shutil.which("compute-sanitizer")
    if not (tool and failure.on_device):
        return found
    with tempfile.TemporaryDirectory(prefix="fusecheck-") as folder:
        log = Path(folder, "compute-sanitizer.txt")
        command = [tool, "--print-limit=1", f"--log-file={log}", sys.executable]
        # With torch's cache, a stray access would stay inside one large allocation.
        variables = executor.variables | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        run_script(command, repro, START_SECONDS + executor.target.timeout, variables)
        text = log.read_text(errors="replace") if log.exists() else ""
    if not (error := _SANITIZER_ERROR.search(text)):
        return found
    place = re.sub(r"<.*|\(.*", "", error[2])
    location = f"{found.location} compute-sanitizer: {error[1]} {place}".strip()
    return Blamed(found.blame, location, found.artifacts | {log.name: clipped(text, MAX_ARTIFACT)})
