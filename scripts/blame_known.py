"""Seek the blame of each shipped known issue of one backend, for scripts/regroup_known.py."""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from fusecheck.execution.executor import Executor, Target
from fusecheck.ir import codec
from fusecheck.ir.signature import same_symptom
from fusecheck.reduce.shrink import RACE_REPEATS
from fusecheck.settings import SHIPPED
from fusecheck.triage.blame import blamed
from fusecheck.triage.known import KnownIssue, load_known

_TIMEOUT = 60


def _evidence(issue: KnownIssue) -> dict[str, object]:
    with Executor(Target(issue.entry.backend, issue.entry.device, _TIMEOUT)) as executor:
        return _sought(issue, executor)


def _sought(issue: KnownIssue, executor: Executor) -> dict[str, object]:
    entry, case = issue.entry, issue.case
    assert case is not None
    timeout = executor.target.timeout_when_seeking(entry.kind)
    verdict = executor.check(case, repeats=RACE_REPEATS, timeout=timeout)
    failure = next((f for f in verdict.failures if same_symptom(entry.signature, f)), None)
    if failure is None:
        return {"case": entry.case, "status": verdict.status}
    found = blamed(executor, case, failure, verdict.traceback)
    return {"case": entry.case, "failure": codec.encode(failure), **codec.encode(found)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("out", type=Path, help="a file of JSON lines; cases in it are skipped")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    options.out.touch()
    done = {json.loads(line)["case"] for line in options.out.open()}
    issues = [i for i in load_known(SHIPPED, [options.backend]) if i.entry.case not in done]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.workers, context) as pool, options.out.open("a") as out:
        for job in as_completed([pool.submit(_evidence, issue) for issue in issues]):
            print(json.dumps(job.result()), file=out, flush=True)


if __name__ == "__main__":
    main()
