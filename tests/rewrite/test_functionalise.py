import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fusecheck.backends import driver_named
from fusecheck.eager.arguments import arguments_over, make_storages
from fusecheck.eager.execute import eager_function
from fusecheck.eager.trace import trace
from fusecheck.errors import Unsupported
from fusecheck.ops import OPS
from fusecheck.rewrite.functionalise import functionalise
from fusecheck.strategies.campaign import campaign_case

# Ops whose last bit does not depend on strides, which the rewrite is free to change.
EXACT = [
    name
    for name, op in OPS.items()
    if not op.ulps and op.family not in ("reduction", "matmul", "layer")
]
VOCABULARY = (
    driver_named("nvfuser")
    .vocabulary()
    .restricted(set(EXACT) - {"lerp", "lerp_", "addcmul", "addcmul_"})
)


def results(program, call):
    storages = make_storages(program, call, "cpu")
    outputs = eager_function(program, "cpu")(*arguments_over(call, storages))
    return [*outputs, *storages]


@settings(max_examples=150)
@given(st.integers(0, 10**9))
def test_functionalising_changes_no_bit(index):
    case = campaign_case(1, index, VOCABULARY)
    program, call = case.program, case.calls[0]
    pure = functionalise(program, trace(program, call))
    stores = [node for node in pure.nodes if node.written]
    assert pure.nodes[len(pure.nodes) - len(stores) :] == tuple(stores)
    assert len({node.target for node in stores}) == len(stores)
    assert {node.target for node in stores} <= {parameter.name for parameter in program.inputs}
    for got, expected in zip(results(pure, call), results(program, call), strict=True):
        torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)
        if got.is_floating_point():
            got, expected = got.double(), expected.double()
            assert torch.equal(got.signbit() | got.isnan(), expected.signbit() | expected.isnan())


def test_a_write_through_unfold_is_refused(case_of):
    case = case_of("x.unfold(0, 2, 3).neg_()", x="torch.ones(8)")
    with pytest.raises(Unsupported, match="through unfold"):
        functionalise(case.program, trace(case.program, case.calls[0]))
