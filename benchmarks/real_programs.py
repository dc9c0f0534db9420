"""Runs `fusecheck check` on the programs in benchmarks/programs, or on a folder of failing files.

python benchmarks/real_programs.py inductor      no false alarm, and the share that is decided
python benchmarks/real_programs.py planted       a fault in each is caught, and how far it shrinks
python benchmarks/real_programs.py FOLDER        each file there, on Inductor
"""

import argparse
import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from fusecheck.cli import main as fusecheck
from fusecheck.execution.executor import Executor
from fusecheck.report.folder import read_run

HERE = Path(__file__).parent
# Each program, with the backend of tests/compilers/graph_faults.py that miscompiles it.
FAULTS = {
    "decoder_block": "index_copy_is_dropped",
    "conv_block": "running_variance_is_stale",
    "expert_router": "topk_takes_the_smallest",
    "loss_backward": "tanh_backward_is_off",
    "adamw_foreach": "foreach_sqrt_is_off",
    "swiglu_bfloat16": "silu_is_relu",
    "lstm_cell": "sigmoid_backward_is_off",
    "clipped_update": "norm_is_off",
    "upsampling_block": "group_norm_has_a_large_epsilon",
    "nucleus_sampling": "cumsum_is_exclusive",
    "graph_attention": "index_add_overwrites",
    "posted_script": "logsumexp_is_max",
    "deep_transformer": "tanh_is_off",
}


def check(file, backend, device, verbose):
    began, output = time.monotonic(), io.StringIO()
    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch.object(Executor, "verdict_of", autospec=True) as compiles,
        contextlib.redirect_stdout(sys.stdout if verbose else output),
    ):
        compiles.side_effect = VERDICT_OF
        options = ["--backend", backend, "--device", device, "--known", "none", "--timeout", "600"]
        status = fusecheck(["check", str(file), *options, "--out", out])
        summary = read_run(Path(out))[0] if Path(out, "summary.json").exists() else None
    line = f"{file.stem:28} exit {status}, {compiles.call_count:3} compiles"
    line += f", {time.monotonic() - began:3.0f} s"
    for lane in summary.lanes if summary and not summary.findings else ():
        share = lane.decided_elements / max(lane.float_elements, 1)
        line += f", {share:.1%} of {lane.float_elements:,} decided"
    for finding in summary.findings if summary else ():
        ops = f"{len(finding.ops)} ops ({' '.join(finding.ops[:6])})"
        line += f", {finding.kind}: {ops if finding.shrunk else 'not shrunk'}"
        line += f", stage {finding.blame.stage}" if finding.blame else ""
        line += "" if finding.confirmed and finding.repro_fails else ", NOT REPRODUCED"
    print(line, flush=True)


VERDICT_OF = Executor.verdict_of


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", help="a backend, planted, or a folder")
    parser.add_argument("names", nargs="*", help="only these programs")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_intermixed_args()
    sys.path.append(str(HERE.parent / "tests" / "compilers"))
    is_folder = Path(options.what).is_dir()
    for file in sorted((Path(options.what) if is_folder else HERE / "programs").glob("*.py")):
        backend = "inductor" if is_folder else options.what
        if backend == "planted":
            backend = f"graph_faults:{FAULTS[file.stem]}"
        if file.stem in options.names or not options.names:
            check(file, backend, options.device, options.verbose)


if __name__ == "__main__":
    main()
