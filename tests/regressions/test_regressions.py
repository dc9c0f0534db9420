"""Every case.json under this folder, on every built-in backend. Drop one in to add a test."""

import contextlib
import functools
from pathlib import Path

import pytest
from planted import FAULTS, SEED_FAULTS

from fusecheck import load_case
from fusecheck.backends import BUILT_IN, driver_for, driver_named
from fusecheck.execution.executor import Executor, Target
from fusecheck.execution.judge import judge

HERE = Path(__file__).parent
NAMES = sorted(path.parent.relative_to(HERE).as_posix() for path in HERE.rglob("case.json"))
# The float64 bounds of a longer storage take gigabytes.
HUGE_ELEMENTS = 2**27
# Enough for a huge case on a GPU that the campaign is using too.
TIMEOUT = 600.0
# A package takes seconds to build, and each layout needs its own.
BACKENDS = [pytest.param(b, marks=[pytest.mark.lengthy] * (b == "aoti")) for b in BUILT_IN]

CASE_FOR_FAULT = {
    "lone_copy_does_nothing": "lone-copy",
    "second_write_to_an_input_raises": "copy-after-write",
    "where_misreads_stride_zero_mask": "expanded-mask-amin",
    "slice_with_gather_raises": "slice-take-along",
    "cache_key_leaves_out_strides": "kernel-cache",
}


def stored(name):
    return load_case(HERE / name / "case.json")


def is_huge(case):
    return any(storage.length > HUGE_ELEMENTS for call in case.calls for storage in call.storages)


@pytest.fixture(scope="module")
def executor_for():
    with contextlib.ExitStack() as stack:

        @functools.cache
        def executor(backend, device):
            return stack.enter_context(Executor(Target(backend, device, TIMEOUT)))

        yield executor


def require_pass(case, executor, investigated, out, known=()):
    verdict, target = executor.check(case), executor.target
    if verdict.status in ("unsupported", "out-of-memory"):
        pytest.skip(f"{verdict.status}: {verdict.reason}")
    if verdict.failure:
        executor.restart()
        how = {"device": target.device, "timeout": target.timeout, "known": known, "out": out}
        findings = investigated(target.backend, case, **how).findings
        if new := [finding for finding in findings if finding.status == "new"]:
            pytest.fail("\n".join(f"{f.title} | {out / f.path}" for f in new), pytrace=False)
        if findings:
            pytest.xfail("; ".join(f"known: {finding.title}" for finding in findings))
    assert verdict.status == "passed", verdict


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("backend", BACKENDS)
def test_case_matches_eager(backend, name, executor_for, investigated, fuzz_settings, tmp_path):
    case, device = stored(name), fuzz_settings.device
    if problem := driver_named(backend).unavailable(device):
        pytest.skip(f"{backend}: {problem}")
    huge = is_huge(case)
    if huge and not (fuzz_settings.slow and device == "cuda"):
        pytest.skip(f"{name} runs only with --slow on a GPU")
    executor = executor_for(backend, device)
    try:
        require_pass(case, executor, investigated, tmp_path / "run")
    finally:
        if huge:
            # The child's allocator would keep the GPU's memory from the next backend.
            executor.restart()


@pytest.mark.parametrize("fault", SEED_FAULTS)
def test_case_catches_the_fault_it_stands_for(fault):
    compiler, kinds = FAULTS[fault]
    verdict = judge(stored(CASE_FOR_FAULT[fault]), driver_for(compiler), "cpu")
    assert verdict.status == "failed"
    assert verdict.failure.kind in kinds


def test_a_regression_fails_until_it_is_accepted(executor_for, investigated, cli, tmp_path):
    case, executor = stored("lone-copy"), executor_for("planted:lone_copy_does_nothing", "cpu")
    with pytest.raises(pytest.fail.Exception, match="findings/mutation-"):
        require_pass(case, executor, investigated, tmp_path / "first", ["none"])
    assert cli("accept", tmp_path / "first", "--title", "A lost copy")[0] == 0
    with pytest.raises(pytest.xfail.Exception, match="known: A lost copy"):
        require_pass(case, executor, investigated, tmp_path / "second")
