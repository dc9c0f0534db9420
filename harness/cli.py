"""The command line. Commands are imported on demand, so that --help needs no torch."""

import argparse
import contextlib
import importlib
import io
import os
import sys
import time
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import psutil

from fusecheck.errors import UsageError
from fusecheck.imports import lasting_imports
from fusecheck.ir.codec import fusecheck_version
from fusecheck.options import OPTIONS

_EXIT_STATUS = (
    "Exit status: 0, nothing new; 1, a new finding or a regression; 2, bad usage or input, or an "
    "inconclusive run."
)
_DIFF_STATUS = (
    "Exit status: 0, no regression; 1, a regression; 2, bad usage or input, or no changed code was "
    "reached."
)
_BISECT_STATUS = "Exit status: 0 if it found such a build, and otherwise 2."
_FINDINGS = "a finding, a cause, or a run for its new findings and regressions"
_TARGET = ("backend", "device", "timeout", "import")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="fusecheck",
        description="Differential testing of PyTorch fusion compilers against eager PyTorch.",
        epilog=_EXIT_STATUS,
    )
    parser.add_argument("--version", action="version", version=f"fusecheck {fusecheck_version()}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, summary: str, more: str = "", epilog: str = _EXIT_STATUS
    ) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}. {more}"
        # An abbreviation that works today would break when a new option shares its prefix.
        return commands.add_parser(
            name, help=summary, description=description, epilog=epilog, allow_abbrev=False
        )

    run = command("run", "generate programs and check them")
    diff = command(
        "diff",
        "check a change to the compiler, and name the hunk that breaks it",
        "Give a revision of the compiler's checkout, or another build as --baseline.",
        _DIFF_STATUS,
    )
    diff.add_argument("revision", nargs="?", metavar="REVISION", help="such as main")
    for campaign in (run, diff):
        _add(campaign, *(option.flag for option in OPTIONS))
        campaign.add_argument(
            "--workers", type=int, metavar="N", help="default: what cores and memory allow"
        )

    check = command(
        "check",
        "check and shrink a PyTorch function, model or script, or an nvFuser repro",
        "FILE is Python code and is run, so check only files that you trust. A PyTorch case "
        "defines f and make_inputs(), or calls torch.compile itself. A .pt2 from torch.export and "
        "the scripts that torch.compile writes are read too. A case.json is data.",
    )
    check.add_argument("file", metavar="FILE")
    _add(check, *_TARGET, "option", "no-shrink", "known", "out", "baseline", "fail-on")

    kernel = command(
        "kernel",
        "check a hand-written kernel against its reference",
        "FILE is Python code and is run. It defines kernel, reference and make_inputs(), or has "
        "KernelBench's form.",
    )
    kernel.add_argument("file", metavar="FILE")
    _add(kernel, "device", "out")
    kernel.add_argument("--seed", type=int, metavar="N", help="default: 0")
    kernel.add_argument("--seconds", type=float, metavar="S", help="search for this long")
    kernel.add_argument("--inputs", type=int, metavar="N", help="check this many inputs")
    kernel.add_argument("--timeout", type=float, metavar="S", help="after which a call has hung")

    replay = command("replay", "run saved cases again", "Exits with 1 if any still fails.")
    replay.add_argument("paths", nargs="+", metavar="PATH", help="a case.json, a finding or a run")
    replay.add_argument(
        "--git-bisect", action="store_true", help="exit 0, 1 or 125, as `git bisect run` expects"
    )
    _add(replay, *_TARGET)

    bisect = command(
        "bisect", "find the first of several builds on which a finding fails", epilog=_BISECT_STATUS
    )
    bisect.add_argument("finding", metavar="FINDING", help="a finding's folder")
    bisect.add_argument(
        "commands",
        nargs="+",
        metavar="COMMAND",
        help="builds, oldest first, as --baseline takes one",
    )
    _add(bisect, "import")

    report = command("report", "merge runs, whole or cut short, into one report")
    report.add_argument("runs", nargs="+", metavar="DIR")
    _add(report, "out", "import")

    accept = command("accept", "add findings to a known-issues file")
    accept.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help=_FINDINGS,
    )
    accept.add_argument("--known", metavar="FILE", help="default: known-issues.toml")
    accept.add_argument("--title", help="default: the finding's")
    accept.add_argument("--upstream", metavar="URL", help="the issue that you filed")
    _add(accept, "import")

    export = command("export", "write findings as plain pytest tests that need no fusecheck")
    export.add_argument("paths", nargs="+", metavar="FINDING", help=_FINDINGS)
    export.add_argument("--out", required=True, metavar="FILE.py", help="a new file")
    _add(export, "import")

    _add(command("ops", "list the names that --ops takes"), "backend", "import")
    command("doctor", "say which backends work here, and how to get the rest")
    return parser


def _add(parser: argparse.ArgumentParser, *flags: str) -> None:
    for option in (option for option in OPTIONS if option.flag in flags):
        parser.add_argument(
            f"--{option.flag}", dest=option.name, help=option.help, **option.details
        )


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Titles and paths may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = _parser().parse_args(arguments)
        # A command that is a process of its own has been starting for a while.
        options.began = time.time() if arguments is not None else psutil.Process().create_time()
        # As `python -m` does, so that module:attribute finds a module in the current folder.
        sys.path.append(str(Path.cwd()))
        # Or Hypothesis would leave its caches in the current folder, which may be a checkout.
        caches = Path.home() / ".cache/fusecheck/hypothesis"
        os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(caches))
        with warnings.catch_warnings(action="ignore"):
            name = "git_bisect" if vars(options).get("git_bisect") else options.command
            with lasting_imports() if arguments is None else contextlib.nullcontext():
                command = importlib.import_module(f"fusecheck.commands.{name}")
            status: int = command.main(options)
        return status
    except UsageError as error:
        print(f"fusecheck: error: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("fusecheck: interrupted", file=sys.stderr)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception:
        # Python's own status for this would be 1, which means a finding.
        traceback.print_exc()
        print("fusecheck: this is a bug in fusecheck, not in the compiler.", file=sys.stderr)
    return 2
