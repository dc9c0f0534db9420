import pytest
import torch

from fusecheck.backends import driver_named
from fusecheck.backends.nvfuser.dump import Dump
from fusecheck.execution.executor import Executor, Target
from fusecheck.fuzz.screening import Previews
from fusecheck.strategies.campaign import campaign_case


@pytest.fixture(scope="module")
def tested():
    if not torch.cuda.device_count():
        pytest.skip("segmentation needs a GPU")
    if problem := driver_named("nvfuser").unavailable("cuda"):
        pytest.skip(problem)
    with Executor(Target("nvfuser", "cuda", 120)) as executor:
        yield executor


def schedulers(facts):
    return {fact for fact in facts if fact.startswith("scheduler:")}


def test_parameters_are_read_without_the_statistics_before_them():
    stats = "===== Pointwise Stats ========\nnum_elems: 32\n"
    block = f"\n===== Pointwise Parameters ========\n2D Schedule\n  Split y\n{'=' * 36}\n"
    assert Dump(stats + block + stats).parameters() == {
        "Pointwise 2D Schedule",
        "Pointwise Split y",
    }


def test_a_preview_shows_passes_segments_and_parameters(tested, case_of):
    case = case_of(
        "x.copy_(x.sum(0) + y); return x.sum(1)", x="torch.rand(64, 32)", y="torch.rand(1)"
    )
    preview = Previews(tested)(case)
    assert {name.partition(":")[0] for name in preview.signal} == {"segment", "parameter"}
    assert {name.partition(":")[0] for name in preview.facts} == {"pass", "scheduler"}
    assert preview.kernels > 1


def test_a_preview_names_the_schedulers_that_a_compile_uses(tested):
    previews, compared = Previews(tested), 0
    for number in range(12):
        case = campaign_case(0, number, tested.driver.vocabulary())
        if (verdict := tested.check(case)).status == "passed":
            preview, compared = previews(case), compared + 1
            assert (preview.failure, schedulers(preview.facts)) == ("", schedulers(verdict.facts))
    assert compared > 6
