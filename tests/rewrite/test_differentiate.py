from dataclasses import replace

import pytest
import torch
from hypothesis import Phase, assume, given, settings

from fusecheck import case_inputs, trace_case
from fusecheck.backends import driver_named
from fusecheck.eager.execute import eager_function
from fusecheck.errors import Unsupported
from fusecheck.ops import OPS
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.rewrite.differentiate import differentiated
from fusecheck.strategies.campaign import campaign_case, fresh_cases

DOUBLES = Vocabulary(gradient_share=1).restricted(dtypes=["float64", "int64", "bool"])
F = torch.nn.functional


def run(case):
    return eager_function(case.program, "cpu")(*case_inputs(case)[0])


def assert_as_autograd(case, assume=assume):
    """Inputs that no gradient reaches have none in the derived program, and zeros in autograd's."""
    (derived,) = differentiated(case)
    inputs = case_inputs(case)[0]
    given_gradients = case_inputs(derived)[0][len(inputs) :]
    leaves = [x for x in inputs if getattr(x, "requires_grad", False)]
    roots = [x for x in eager_function(case.program, "cpu")(*inputs) if x.requires_grad]
    assume(len(roots) == len(given_gradients))
    wanted = torch.autograd.grad(roots, leaves, given_gradients, allow_unused=True)
    wanted = [x for x in wanted if x is not None and x.any()]
    assume(all(x.isfinite().all() for x in wanted))
    got = [x for x in run(derived)[len(case.program.outputs) :] if x.any()]
    torch.testing.assert_close(got, wanted)
    return derived


@settings(max_examples=25, derandomize=True, deadline=None, phases=[Phase.generate])
@given(fresh_cases(DOUBLES, slow=False))
def test_drawn_programs_get_autograds_gradients(case):
    assume(case.program.has_gradients)
    try:
        assert_as_autograd(replace(case, calls=case.calls[:1]))
    except Unsupported:
        assume(False)


INDEX = torch.tensor([2, 0, 2])
PROGRAMS = {
    "matrix by vector": (lambda a, b: a @ b, (2, 3, 4), (4,)),
    "vector by batch": (lambda a, b: a @ b, (4,), (2, 4, 3)),
    "batch by matrix": (lambda a, b: a @ b, (2, 3, 4), (4, 5)),
    "linear": (F.linear, (2, 3, 4), (5, 4), (5,)),
    "repeated rows": (lambda x: x.index_select(0, INDEX) * 2, (4, 3)),
    "repeated gather": (lambda x: x.gather(1, INDEX.expand(2, 3)), (2, 4)),
    "embedding": (lambda x: F.embedding(INDEX, x), (4, 3)),
    "tied maxima": (lambda x: x.relu().amin(1), (3, 6)),
    "write through a view": (lambda x, y: (z := x * 2, z[1:].mul_(3).add_(y))[0], (3, 4), (4,)),
}


def traced(function, *shapes):
    torch.manual_seed(0)
    inputs = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes)
    return trace_case(function, *inputs)


@pytest.mark.parametrize("name", PROGRAMS)
def test_formulas_with_shapes_of_their_own(name):
    derived = assert_as_autograd(traced(*PROGRAMS[name]), lambda holds: holds or pytest.fail(name))
    assert not derived.program.has_gradients


def test_the_backward_pass_alone_is_fed_with_what_the_forward_one_reduced():
    case = traced(lambda x, w: x * (x * x).mean(1, keepdim=True).rsqrt() * w, (3, 8), (8,))
    ((joint,), (alone,)) = differentiated(case), differentiated(case, saving=True)
    assert {"mean", "rsqrt"}.isdisjoint(node.op for node in alone.program.nodes)
    torch.testing.assert_close(run(alone), run(joint)[1:])


def test_an_op_without_a_formula_is_named():
    with pytest.raises(Unsupported, match="the derivative of lgamma"):
        differentiated(traced(torch.lgamma, (3,)))


def test_nvfuser_gets_gradients_as_ops_that_it_has():
    driver = driver_named("nvfuser")
    vocabulary, longer = replace(driver.vocabulary(), gradient_share=1), 0
    for number in range(12):
        case = campaign_case(0, number, vocabulary)
        forward = campaign_case(0, number, replace(vocabulary, gradient_share=0))
        longer += case.program != forward.program
        assert not any(OPS[node.op].generic for node in case.program.nodes)
        assert "fd.add_output" in driver.script(case).body
    assert longer >= 4


def test_nvfuser_declines_an_input_that_requires_grad():
    with pytest.raises(Unsupported, match="requires grad"):
        driver_named("nvfuser").script(traced(torch.sin, (3,)))


def test_what_cannot_be_derived_is_refused():
    with pytest.raises(Unsupported, match="a power of 0"):
        differentiated(traced(lambda x: 0.0**x, (3,)))
    case = traced(torch.sin, (3,))
    with pytest.raises(Unsupported, match="of a backward pass"):
        differentiated(replace(case, options=replace(case.options, double_backward=True)))


def test_output_gradients_take_the_layout_that_the_case_names():
    case = traced(torch.sin, (2, 3))
    options = replace(case.options, gradient_layout="expanded")
    (derived,) = differentiated(replace(case, options=options))
    assert (case_inputs(derived)[0][-1].stride(), derived.options) == ((0, 0), case.options)
