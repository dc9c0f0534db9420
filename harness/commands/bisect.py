"""fusecheck bisect: the first of several builds on which a finding fails."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

from fusecheck.backends import driver_named
from fusecheck.backends.custom import import_user_module
from fusecheck.errors import UsageError
from fusecheck.execution.command import START_SECONDS, command_words, run_script
from fusecheck.ir import codec
from fusecheck.ir.finding import Finding
from fusecheck.ops.casefile import load_case
from fusecheck.report.folder import read_finding
from fusecheck.report.repro import repro_source, tells_when_it_cannot_run
from fusecheck.report.text import printable
from fusecheck.settings import DEFAULT_TIMEOUT

# A race or a crash may miss a run.
_TRIES_OF_A_FLAKY_KIND = 3


def main(options: argparse.Namespace) -> int:
    for module in options.imports:
        import_user_module(module)
    path, commands = Path(options.finding), options.commands
    folder = path.parent if path.is_file() else path
    if not (folder / "finding.json").exists():
        raise UsageError(f"{path} holds no finding.json. Name one folder in a run's findings/.")
    for command in commands:
        command_words(command)
    finding = read_finding(folder)
    script = _script(folder, finding)
    fails = functools.cache(lambda position: _fails(commands[position], script, finding))
    first = first_failing(len(commands), fails)
    if first is None:
        print("It fails on none of the builds that could run it.")
        return 2
    if first and fails(first - 1) is None:
        print("The build before the next could not run it, so the fault may be older.")
    elif not first:
        print("It fails on the oldest build, so the fault may be older still.")
    print(f"First failing build: {printable(commands[first])}")
    return 0


def first_failing(count: int, fails: Callable[[int], bool | None]) -> int | None:
    """By binary search, leaving out the builds that give None."""
    if fails(0):
        return 0
    # The newest may have the fix, so look back for one that fails.
    bad = next((position for position in range(count - 1, 0, -1) if fails(position)), None)
    between = list(range(1, bad or 0))
    while between:
        middle = len(between) // 2
        match fails(between[middle]):
            case True:
                bad, between = between[middle], between[:middle]
            case False:
                between = between[middle + 1 :]
            case None:
                del between[middle]
    return bad


def _script(folder: Path, finding: Finding) -> str:
    """The finding's repro, written afresh if it would take a broken build for a failing one."""
    stored = codec.read_text(folder / "repro.py")
    if tells_when_it_cannot_run(stored) or finding.as_written:
        return stored
    case, script_of = load_case(folder / "case.json"), driver_named(finding.backend).script
    timeout = finding.timeout or DEFAULT_TIMEOUT
    return repro_source(case, finding.failure, script_of, finding.device, {}, timeout)


def _fails(command: str, script: str, finding: Finding) -> bool | None:
    is_flaky = finding.failure.race or finding.kind == "crash"
    timeout = START_SECONDS + (finding.timeout or DEFAULT_TIMEOUT)
    variables = {"PYTHONHASHSEED": str(finding.hash_seed or 0)}
    try:
        for _ in range(max(finding.tries, _TRIES_OF_A_FLAKY_KIND if is_flaky else 1)):
            run = run_script(command_words(command), script, timeout, variables)
            if run.outcome != "passed":
                break
        answer = {"passed": False, "failed": True}.get(run.outcome)
        why = run.last_line or "no result in time"
    except UsageError as error:
        answer, why = None, str(error)
    word = {False: "passes", True: "FAILS", None: f"cannot run it ({why})"}[answer]
    print(printable(f"  {word}: {command}"), flush=True)
    return answer
