"""A job for the child, which cannot import test modules."""

import os
import time

from fusecheck.execution import jobs
from fusecheck.oracle import check


def judge_with_a_bad_third_reference(case, target, hangs):
    real, count = check.run_reference, iter(range(3))

    def reference(*arguments):
        if next(count) == 2:
            time.sleep(600) if hangs else os.abort()
        return real(*arguments)

    check.run_reference = reference
    return jobs.execute(jobs.Request(case, target.backend, target.device)).verdict
