"""Reading the user's own cases, which a campaign runs and varies."""

from collections.abc import Iterator
from pathlib import Path

from fusecheck.check.submission import read_submission, require_runnable
from fusecheck.errors import UsageError
from fusecheck.execution.executor import Executor
from fusecheck.ir.case import Case
from fusecheck.ops.casefile import load_case
from fusecheck.readers.source_file import read_source
from fusecheck.report.folder import finding_folders
from fusecheck.settings import Settings


def read_corpus(settings: Settings) -> list[Case]:
    """Raises UsageError, also for a file that gives no case, since it would go unchecked."""
    files = [file for path in settings.corpus for file in _files(path)]
    cases: dict[Path, tuple[Case, ...]]
    cases = {file: (load_case(file),) for file in files if file.suffix.lower() == ".json"}
    if code := [file for file in files if file not in cases]:
        with Executor(settings.target(settings.backends[0])) as executor:
            cases |= {file: _traced(executor, file) for file in code}
    for file, found in cases.items():
        for case in found:
            require_runnable(case, str(file))
    return list(dict.fromkeys(case for file in files for case in cases[file]))


def _traced(executor: Executor, file: Path) -> tuple[Case, ...]:
    submission = read_submission(executor, read_source(file), str(file))
    if not submission.traced.cases:
        raise UsageError(
            f"{file} cannot be in a corpus, because {submission.untraceable}. "
            "Leave it out, and give it to `fusecheck check`."
        )
    return submission.traced.cases


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (files := list(_files_under(path))):
        raise UsageError(f"{path} holds no case. Name a folder of .json or .py files, or a run.")
    return files


def _files_under(folder: Path) -> Iterator[Path]:
    """A finding stands for its case, and a run for its findings."""
    if (folder / "summary.json").exists():
        yield from (file for each in finding_folders(folder) for file in each.glob("case.json"))
    elif (folder / "finding.json").exists():
        yield from folder.glob("case.json")
    else:
        for path in sorted(folder.iterdir()):
            if path.name.startswith((".", "_")):
                continue
            if path.is_dir():
                yield from _files_under(path)
            elif path.suffix.lower() in (".json", ".py"):
                yield path
