"""fusecheck replay --git-bisect: a replay with the exit statuses of `git bisect run`.

It runs in a process of its own, since at some commits the very import of the compiler crashes,
and git gives up on a status above 127.
"""

import argparse
import multiprocessing
import os
import sys
import warnings

from fusecheck.errors import CANNOT_RUN, UsageError

# Not 1, with which Python also ends on an exception.
_FAILS = 3


def main(options: argparse.Namespace) -> int:
    # Checkouts follow each other within a second, too fast for cached bytecode to notice.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    process = multiprocessing.get_context("spawn").Process(target=_replay, args=(options,))
    process.start()
    process.join()
    return {0: 0, _FAILS: 1}.get(process.exitcode or 0, CANNOT_RUN)


def _replay(options: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    from fusecheck.commands import replay

    try:
        status = replay.main(options)
    except UsageError as error:
        print(f"fusecheck: this commit cannot be tested: {error}", file=sys.stderr)
        status = 2
    sys.exit(_FAILS if status == 1 else status)
