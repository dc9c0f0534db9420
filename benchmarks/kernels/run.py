"""`fusecheck kernel` on correct Triton kernels, on faulty ones and on Liger-Kernel's.

    python benchmarks/kernels/run.py correct faults liger --out DIR

Without a GPU, set TRITON_INTERPRET=1.
"""

import argparse
import contextlib
import json
import multiprocessing
import re
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import faults
import liger
import usual_tests

from fusecheck import cli
from fusecheck.commands import kernel as command
from fusecheck.errors import UsageError
from fusecheck.execution.build import own_build
from fusecheck.execution.machine import usable_cores


def opened(file, *options):
    options = cli._parser().parse_args(["kernel", str(file), *options])
    options.began = time.time()
    return command.KernelCheck(options)


def usual(check):
    """A test that kills the process has caught the fault."""
    found = {}
    for test in (usual_tests.assert_close, usual_tests.opcheck):
        try:
            found[test.__name__] = check.runner.ask(usual_tests.fails, test)
        except UsageError as error:
            found[test.__name__] = str(error)
        if "CUDA" in found[test.__name__] or "died" in found[test.__name__]:
            check.runner.restart()
    check.runner.restart()
    return found


def whole(file, *options):
    """The command as users run it."""
    out = file.with_suffix("")
    with (
        out.with_suffix(".txt").open("w") as log,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        cli.main(["kernel", str(file), "--out", str(out), *options])
    summary = json.loads((out / "summary.json").read_text())
    found = [(each["title"], each["repro_fails"]) for each in summary["findings"]]
    return {"verdict": summary["verdict"]["headline"], "findings": found}


def correct(file, inputs):
    return whole(file, f"--inputs={inputs}") | usual(opened(file))


def faulty(file):
    """With the default budget, up to the first finding, which counts if its repro fails."""
    check = opened(file)
    defect = next(check.search.run(check.confirm), None)
    title = defect and command.title_of(defect, check.runner.plan)
    check.runner.restart()
    found = {
        "fusecheck": defect and defect.confirmed,
        "title": title,
        "inputs": check.search.counts,
    }
    return found | {"example": check.search.usual.reason} | usual(check)


def timed(job, *arguments):
    began = time.monotonic()
    try:
        found = job(*arguments)
    except Exception as error:
        found = {"error": repr(error)}
    return found | {"seconds": round(time.monotonic() - began)}


def jobs(options):
    if "liger" in options.parts:
        yield from (("liger", name, text, whole, []) for name, text in liger.files())
    if "correct" in options.parts:
        for path in faults.OWN:
            yield "correct", path.stem, path.read_text(), correct, [options.inputs]
    if "faults" in options.parts:
        yield from ((*fault, faulty, []) for fault in faults.faults(options.each, options.seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["correct", "faults", "liger"])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--inputs", type=int, default=500, help="for each correct kernel")
    parser.add_argument("--each", type=int, default=16, help="faults of each kind")
    parser.add_argument("--seed", type=int, default=0, help="picks the faults")
    parser.add_argument("--only", default="", help="a pattern for names")
    parser.add_argument("--workers", type=int, default=usable_cores())
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    # The workers share one fork server, which imports what opcheck and Liger need.
    command.PRELOADED += ("torch._dynamo", "torch.distributed.tensor", "triton")
    own_build(command.PRELOADED, 0)
    totals = Counter()
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("fork")) as pool:
        names = {}
        for number, (kind, name, text, job, more) in enumerate(jobs(options)):
            if re.search(options.only, name):
                file = options.out / f"{kind}_{name.partition(':')[0]}_{number}.py"
                file.write_text(text)
                names[pool.submit(timed, job, file, *more)] = {"kind": kind, "name": name}
        for future in as_completed(names):
            found = names[future] | future.result()
            print(json.dumps(found), flush=True)
            tests = [test for test in ("fusecheck", "assert_close", "opcheck") if found.get(test)]
            totals.update(f"{found['kind']} {test}" for test in ("files", *tests))
    print(json.dumps(dict(sorted(totals.items())), indent=1))


if __name__ == "__main__":
    main()
