import pytest
import torch

from fusecheck.backends.nvfuser.fusions import KernelCacheLog


def source(*names):
    return "\n".join(f"__global__ void nvfuser_{name}(Tensor<float, 1> T0) {{}}" for name in names)


def test_schedulers_and_segments_are_read_off_the_kernels_names():
    log = KernelCacheLog()
    log.add_kernels("")
    assert (log.facts, log.runtimes) == (set(), set())
    log.add_kernels(source("pointwise_f0_c1_r0_g0", "inner_persistent_f0_c1_r0_g1"))
    assert log.facts > {"scheduler:pointwise", "scheduler:inner_persistent", "fusion:segmented"}
    assert sorted(log.segments.values()) == ["inner_persistent", "pointwise"]


def test_each_kernel_has_its_own_parameters():
    log = KernelCacheLog()
    loads = "loadGlobalToLocal<float, /*vec_size=*/4, false>(a, b); blockReduce<true>(a);"
    log.add_kernels(source("reduction_f0_c1_r0_g0") + loads + source("pointwise_f0_c1_r0_g1"))
    assert log.facts > {"kernel:reduction, vectorised, within a block", "kernel:pointwise, plain"}


@pytest.mark.parametrize(
    ("second", "path"),
    [
        ("c1_r0", "cache:kernel reused for new inputs"),
        ("c1_r1", "cache:new heuristics"),
        ("c2_r0", "cache:new concretisation"),
    ],
)
def test_the_path_of_a_second_call(second, path):
    log = KernelCacheLog()
    for runtime in ("c1_r0", second):
        log.add_kernels(source(f"reduction_f3_{runtime}_g0"))
    assert log.facts == {"scheduler:reduction", "kernel:reduction, plain", path}


def test_the_key_is_sizes_strides_and_alignment_up_to_a_vector():
    log, base = KernelCacheLog(), torch.ones(32)
    assert all(log.add_call([x, 1]) for x in (base[:4], base[:5], base[:8:2], base[1:5], base[2:6]))
    assert not log.facts
    assert not any(log.add_call([x, 2]) for x in (base[4:8], base[8:12], base[3:7]))
    assert log.facts == {"cache:same inputs"}


@pytest.mark.parametrize(
    ("between", "path"), [(99, "cache:same inputs"), (100, "cache:evicted, then called again")]
)
def test_a_hundred_other_inputs_evict_one(between, path):
    log = KernelCacheLog()
    for size in (1, *range(2, 2 + between), 1):
        log.add_call([torch.ones(size)])
    assert log.facts == {path}
