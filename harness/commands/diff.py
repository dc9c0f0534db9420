"""fusecheck diff: a campaign that is aimed at a change to the compiler."""

import argparse
from dataclasses import replace
from typing import Any

from fusecheck.change.aim import aim_of
from fusecheck.commands.run import campaign
from fusecheck.errors import UsageError
from fusecheck.options import given
from fusecheck.settings import DIFF_SECONDS, settle


def main(options: argparse.Namespace) -> int:
    if bool(options.revision) == bool(options.baseline):
        raise UsageError(
            "give either a revision, as in `fusecheck diff main`, or --baseline COMMAND."
        )
    defaults: dict[str, Any] = {"slow": True, "fail_on": "regression", "baseline": "revision"}
    defaults |= {} if options.programs is not None else {"seconds": DIFF_SECONDS}
    settings = settle(**defaults | given(vars(options)))
    name = options.revision or settings.baseline
    settings = replace(settings, is_diff=True, revision=options.revision or "", baseline=name)
    if not any(aim_of(settings, backend).hunks for backend in settings.backends):
        raise UsageError(
            f"the compiler's code is the same as that of `{name}`, so there is no change to check. "
            "Comments and moved lines do not count. Is the changed compiler the one installed?"
        )
    return campaign(settings, options)
