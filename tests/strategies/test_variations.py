from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fusecheck import trace_case
from fusecheck.backends import driver_for, driver_named
from fusecheck.eager.trace import evaluate, largest_value, trace
from fusecheck.execution.judge import judge
from fusecheck.ir.case import Options
from fusecheck.ops import OPS
from fusecheck.ops.casefile import case_json, parse_case
from fusecheck.ops.source import function_source
from fusecheck.rewrite.edits import with_node
from fusecheck.strategies import graph_changes, input_changes, node_changes
from fusecheck.strategies.campaign import campaign_case, varied_cases
from fusecheck.strategies.choices import Details
from fusecheck.strategies.parent import MAX_OPS, Parent
from fusecheck.strategies.variations import CHANGES, with_fewest_calls, with_further_calls

INDUCTOR, NVFUSER = (driver_named(name).vocabulary() for name in ("inductor", "nvfuser"))
EAGER = driver_for(lambda function: function)


def varied(case, change, count=150, vocabulary=INDUCTOR):
    parents = (Parent(Details(str(i)), vocabulary, case, case) for i in range(count))
    return [each for parent in parents if (each := parent.changed(change))]


def texts(case, change, count=150):
    return "\n".join(function_source(each.program) for each in varied(case, change, count))


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change.__name__)
def test_each_change_gives_another_case_that_eager_passes(case_of, change):
    body = "return (x * 0.125 + y).sum(1)[1:]"
    case = case_of(body, x="torch.ones(4, 6)", y="torch.ones(4, 6)")
    found = varied(case, change, 4)
    assert found
    for each in found:
        assert each != case
        assert parse_case(case_json(each), "case.json") == each
        assert judge(each, EAGER, "cpu").status == "passed"


def test_constants_take_boundary_values(case_of):
    def constants(case):
        return {each.program.nodes[0].args[1] for each in varied(case, node_changes.constant, 300)}

    assert {-0.125, 0, 0.25} <= constants(case_of("return x * 0.125", x="torch.ones(3)"))
    whole = constants(case_of("return x * 2", x="torch.arange(3)"))
    assert min(whole) < -2
    assert max(whole) > 2**32


def test_a_constant_becomes_a_tensor_that_broadcasts(case_of):
    found = varied(case_of("return x * 0.125", x="torch.ones(3, 4)"), graph_changes.lifted, 40)
    assert {(), (4,), (3, 1)} <= {each.calls[0].views[1].layout.sizes for each in found}


def test_a_write_and_its_twin_take_each_others_place(case_of):
    writes = case_of("x.add_(y); return y", x="torch.ones(3)", y="torch.ones(3)")
    (pure,) = varied(writes, graph_changes.in_place, 1)
    assert [node.op for node in pure.program.nodes] == ["add"]
    assert varied(pure, graph_changes.in_place, 1)[0].program.nodes == writes.program.nodes


def test_any_op_of_a_chain_can_be_left_by_itself(case_of):
    found = varied(
        case_of("return x.sin().cumsum(0).abs()", x="torch.ones(3)"), graph_changes.isolated, 40
    )
    ops = {tuple(node.op for node in each.program.nodes) for each in found}
    assert ops == {("sin",), ("cumsum",), ("abs",), ("sin", "cumsum"), ("cumsum", "abs")}


def test_one_compile_gets_other_data_and_if_symbolic_other_sizes(case_of):
    static = case_of("return x.amax(0)", x="torch.ones(5, 3)")
    further = with_further_calls(Details(""), INDUCTOR, static)
    assert len(further.distinct_calls) == 1
    assert any(call.storages[0].values.high < 0 for call in further.calls)
    assert with_fewest_calls(further) == static
    symbolic = replace(static, options=Options(symbolic_sizes=True))
    first, later = with_further_calls(Details(""), INDUCTOR, symbolic).distinct_calls
    assert later.views[0].layout.numel > first.views[0].layout.numel


def test_a_scatter_gets_a_step_and_a_source_that_fits(case_of):
    case = case_of("return x.slice_scatter(y, 0, 0, 4)", x="torch.ones(8)", y="torch.ones(4)")
    found = varied(case, node_changes.attribute)
    assert max(each.program.nodes[-1].keywords["step"] for each in found) > 1


def test_a_spelled_call_gets_other_arguments_and_those_left_at_their_default():
    case = trace_case(lambda x: torch.nn.functional.max_pool1d(x, 2), torch.ones(2, 9))
    assert "max_pool1d(x, 3" in texts(case, node_changes.attribute, 60)
    added = texts(case, node_changes.keyword, 60)
    assert "ceil_mode=True" in added
    assert "stride=" in added


def test_a_call_is_spelled_in_other_ways(case_of):
    text = texts(case_of("return x.cumsum(1)", x="torch.ones(2, 3)"), node_changes.spelling)
    assert all(words in text for words in ("torch.cumsum(x", "x.cumsum(-1)", "dim="))


def test_parts_of_a_split_are_joined_again(case_of):
    text = texts(case_of("return -x", x="torch.ones(4, 6)"), graph_changes.regrouped, 60)
    assert all(f"{word}(" in text for word in ("split", "chunk", "unbind", "cat", "stack"))


def test_a_pass_that_is_off_is_tried_only_where_it_may_act(case_of):
    def switches(body):
        found = varied(case_of(body, x="torch.ones(4, 4)"), input_changes.switch, 300)
        return {name for each in found for name in each.options.switches}

    assert "permute_fusion" in switches("return x @ x") - switches("return -x")


@settings(max_examples=25)
@given(st.integers(0, 10**9), st.data())
def test_a_variation_stays_small_and_within_the_vocabulary(index, data):
    case, other = (campaign_case(seed, index, NVFUSER) for seed in (0, 1))
    longest = max(MAX_OPS, len(case.program.nodes))
    case = data.draw(varied_cases(NVFUSER, case, other))
    assert len(case.program.nodes) <= longest
    assert {parameter.dtype for parameter in case.program.inputs} <= NVFUSER.dtypes
    assert not any(OPS[node.op].generic for node in case.program.nodes)


def test_a_factory_that_names_no_device_is_sized_without_allocating():
    case = trace_case(lambda x: x + torch.arange(9).sum(), torch.ones(1))
    node = case.program.nodes[0].with_attrs(arguments=str(2**50))
    huge = with_node(case, 0, node)
    assert largest_value(trace(huge.program, huge.calls[0], shapes_only=True)) == 2**50


def test_one_program_tries_an_op_with_several_constants(case_of):
    found = varied(case_of("return x * 3", x="torch.arange(3)"), node_changes.swept, 20)
    for each in found:
        assert len(each.program.outputs) == len(each.program.nodes) > 1
        assert each.program.nodes[0].args[1] == 3
    factors = {node.args[1] for each in found for node in each.program.nodes}
    assert any(2**30 < abs(factor) < 2**31 for factor in factors)


def test_a_position_that_is_read_from_data_has_each_sign_in_one_compile():
    vocabulary = INDUCTOR.restricted(ops=["item", "add"])

    def signs(case):
        counts = [node.args[0] for node in case.program.nodes if node.op == "item"]
        values = [evaluate(case.program, call, "cpu") for call in case.calls]
        return [{bool(each[name] < 0) for each in values} for name in counts]

    assert any({True, False} in signs(campaign_case(0, i, vocabulary)) for i in range(30))


def test_a_mask_that_fills_itself_is_varied(case_of):
    case = case_of("x.masked_fill_(x, True); return x", x="torch.rand(3) > 0.5")
    assert Parent(Details(""), INDUCTOR, case).subject(case.program.nodes[0]) == ((3,), "bool")


def test_a_number_never_becomes_an_output(case_of):
    case = case_of("return x * n", x="torch.rand(3)", n="2")
    returning = replace(case, program=replace(case.program, outputs=("x", "n")))
    assert Parent(Details(""), INDUCTOR, case).changed(lambda _: returning) is None


def test_attention_gets_a_value_for_each_key(case_of):
    body = "return torch.nn.functional.scaled_dot_product_attention(x, x, x), -y"
    case = case_of(body, x="torch.rand(1, 1, 4, 8)", y="torch.rand(1, 1, 9, 8)")
    (x, y), node = case.program.input_names, case.program.nodes[0]
    uneven = with_node(case, 0, replace(node, args=(x, y, x)))
    assert Parent(Details(""), INDUCTOR, case).changed(lambda _: uneven) is None
