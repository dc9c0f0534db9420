import pytest
import torch

from fusecheck.backends import driver_named
from fusecheck.backends.nvfuser.dump import Dump
from fusecheck.execution.executor import Executor, Target
from fusecheck.settings import SHIPPED
from fusecheck.triage.blame import blamed
from fusecheck.triage.causes import cause_of
from fusecheck.triage.known import load_known


def after(name, ops):
    return f"Fusion after pass: {name}\n{ops}\n{'=' * 40}\n"


START = f"Fusion before PreSegmenter:\nT1[i0] = neg(T0[i0])\n{'=' * 40}\n"
PASSES = after("RemoveBcastSqueeze", "T1[i7] = neg(T0[i7])") + after("MoveGatherPass", "T2 = set")
SEGMENTED = after("PreSegmenter", "T2 = set") + "%kernel {\nLaunch Parameters\n"
SEGMENTS = (
    "Segmented_Fusion{ \ng{(resize)\ngroup id: 0\ng{(no_op)\ngroup id: 1\nLaunch Parameters\n"
)
PARTS = [START + PASSES, SEGMENTED, SEGMENTS, "%kernel {\n", "======= Codegen output\n"]
PARTS += ["Launch Parameters\n", "%kernel {\n"]


def test_the_stage_is_the_last_that_began():
    stages = [Dump("".join(PARTS[:length])).last_stage() for length in range(len(PARTS) + 1)]
    assert stages == [
        *("definition", "pre-segmentation", "segmentation", "scheduling", "lowering"),
        *("compiling", "running", "lowering"),
    ]


def test_a_pass_counts_if_it_changed_more_than_extents_or_never_ended():
    whole = Dump("".join(PARTS))
    assert whole.rewriting_passes() == ("MoveGatherPass",)
    assert whole.segments() == {0: "resize", 1: "no_op"}
    stopped = Dump(START + after("MoveRepeatForwardPass", "T1[i0] = neg(T0[i0])"))
    assert stopped.rewriting_passes() == ("MoveGatherPass",)


@pytest.mark.skipif(not torch.cuda.device_count(), reason="kernels need a GPU")
@pytest.mark.parametrize(
    ("name", "cured_by", "artifact"),
    [
        ("value-bfd66aa2d0", ("contig_indexing",), "kernels.cu"),
        ("error-dc7127a0f1", ("greedy_scheduler",), "scheduled_ir.txt"),
        ("error-cab9485728", (), "traceback.txt"),
    ],
)
def test_shipped_cases_get_the_cause_that_their_entry_covers(name, cured_by, artifact):
    if problem := driver_named("nvfuser").unavailable("cuda"):
        pytest.skip(problem)
    (issue,) = (
        each for each in load_known(SHIPPED, ["nvfuser"]) if f"{name}.json" in each.entry.case
    )
    with Executor(Target("nvfuser", "cuda", 120)) as executor:
        verdict = executor.check(issue.case)
        found = blamed(executor, issue.case, verdict.failure, verdict.traceback)
    assert (found.blame.cured_by, artifact in found.artifacts) == (cured_by, True)
    signature = issue.entry.signature
    cause = cause_of(executor.driver, signature, issue.case, verdict.failure, found.blame)
    assert cause in issue.entry.covers
