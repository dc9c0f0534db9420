"""A kernel's check within a user's own test."""

import torch

from fusecheck.check.kernel.runner import Forked, Here, Runner, inherit
from fusecheck.check.kernel.search import Budget, Search
from fusecheck.check.kernel.shrink import Defect
from fusecheck.check.kernel.subject import Subject
from fusecheck.check.kernel.verdict import details_of, remarks_of, table_lines, title_of, verdict_of
from fusecheck.errors import Unsupported


def assert_matches(subject: Subject, seed: int, budget: Budget) -> None:
    __tracebackhide__ = True
    # A fork cannot use CUDA, nor autograd once that has started its threads for a GPU.
    process = Here() if torch.cuda.device_count() else Forked()
    try:
        with torch.inference_mode(False):
            runner = Runner(process, inherit(subject), budget.timeout)

            def confirm(defect: Defect) -> bool:
                runner.restart()
                return runner.outcome(defect.trial).status == "wrong"

            search, lines = Search(runner, seed, budget), []
            for defect in search.run(None if isinstance(process, Here) else confirm):
                lines.append(title_of(defect, runner.plan))
                lines += [f"  {line}" for line in details_of(defect, runner)]
    finally:
        process.stop()
        inherit(None)
    verdict = verdict_of(search)
    report = [
        verdict.headline,
        *verdict.doubts,
        *lines,
        "",
        *table_lines(search),
        *remarks_of(search),
    ]
    if verdict.status:
        raise (AssertionError if verdict.status == 1 else Unsupported)("\n".join(report))
