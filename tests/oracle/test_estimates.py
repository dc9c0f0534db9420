"""Right results that perturbed runs of eager's ops do not come near."""

import torch

from fusecheck.oracle.estimate.samples import Estimate


def bounds_of(function, *inputs):
    def sample(perturbation):
        with perturbation:
            result = function(*inputs)
        return {"result": perturbation.read(result)}

    return Estimate(sample, {"result": function(*inputs)}, pairs=16).bounds("result")


def test_a_gate_near_one_may_be_an_ulp_off():
    x, gradient = torch.tensor([8.0, 12.0]), torch.ones(1)
    bounds = bounds_of(torch.ops.aten.glu_backward, gradient, x, 0)
    gate = x[1].double().sigmoid() - 2**-23
    assert bounds.lo[1] < x[0] * gate * (1 - gate) < bounds.hi[1] < 1e-4


def test_a_result_at_a_peak_may_still_be_rounded_upwards():
    def slope(scores):
        weight = (scores * 1.01).softmax(0)[:1]
        return weight * (1 - weight)

    bounds = bounds_of(slope, torch.tensor([1000.0, 1000.0], dtype=torch.bfloat16))
    assert 0.25 * 1.05 < bounds.hi < 0.3
