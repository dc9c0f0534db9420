"""The text of a definition, and of the script around it."""

import ast
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusecheck.backends import driver_named
from fusecheck.backends.nvfuser.definition import Definition, Handle, data_type
from fusecheck.errors import Unsupported
from fusecheck.strategies.campaign import campaign_case

NVFUSER = driver_named("nvfuser")
X = Handle("T0", (2, 1, 3), "float32")


def lines_for(definition, result):
    return definition.finished([f"fd.add_output({result})"])[:-1]


@settings(max_examples=50)
@given(st.data())
def test_finishing_drops_dead_lines_and_keeps_what_the_output_computes(data):
    definition, trees = Definition(False, 1), {X: "T0"}
    for step in range(data.draw(st.integers(1, 14))):
        operands = data.draw(st.lists(st.sampled_from(list(trees)), min_size=1, max_size=2))
        result = definition.tensor(f"op{step}", X.shape, X.dtype, *operands)
        trees[result] = f"fd.ops.op{step}({', '.join(trees[one] for one in operands)})"
    output = data.draw(st.sampled_from(list(trees)))
    *lines, ending = definition.finished([f"fd.add_output({output})"])

    inlined = {"T0": "T0"}
    for number, line in enumerate(lines, start=1):
        name, expression = line.split(" = ")
        assert name == f"T{number}"
        inlined[name] = re.sub(r"T\d+", lambda match: inlined[match[0]], expression)
    assert inlined[re.search(r"T\d+", ending)[0]] == trees[output]
    assert len(lines) == len(set(re.findall(r"op\d+", trees[output])))


@pytest.mark.parametrize(
    ("number", "dtype", "value", "kind"),
    [
        (2, "bool", True, "Bool"),
        (True, "int32", 1, "Int"),
        (-(2**63), "int64", -(2**63), "Int"),
        (3, "float16", 3.0, "Double"),
        (-0.0, "float32", -0.0, "Double"),
        (float("-inf"), "float32", float("-inf"), "Double"),
        (float("nan"), "float64", float("nan"), "Double"),
        (2, "complex64", 2 + 0j, "ComplexDouble"),
    ],
)
def test_a_constant_has_the_kind_of_its_tensor_at_full_width(number, dtype, value, kind):
    definition = Definition(False, 0)
    (line,) = lines_for(definition, definition.constant(number, dtype))
    match = re.fullmatch(r"S0 = fd.define_scalar\((.*), dtype=DataType.(\w+)\)", line)
    assert (repr(eval(match[1])), match[2]) == (repr(value), kind)


def test_only_a_change_of_dtype_is_cast():
    definition = Definition(False, 1)
    assert definition.cast(X, "float32") is X
    assert lines_for(definition, definition.cast(X, "int64")) == [
        "T1 = fd.ops.cast(T0, dtype=DataType.Int)"
    ]
    with pytest.raises(Unsupported, match="no uint8"):
        data_type("uint8")


def test_sizes_are_read_at_run_time_only_if_symbolic_and_not_one():
    assert Definition(False, 1).sizes(X) == [2, 1, 3]
    assert Definition(True, 1).sizes(X) == ["T0.size(0)", 1, "T0.size(2)"]


def test_a_product_folds_literals_and_puts_a_scalar_first():
    definition = Definition(True, 1)
    assert definition.product([2, 1, 3]) == 6
    assert definition.product([1, "T0.size(0)", 1]) == "T0.size(0)"
    assert lines_for(definition, definition.product([2, 3, "T0.size(0)"])) == [
        "S1 = fd.ops.mul(T0.size(0), 6)"
    ]


def test_what_is_computed_from_a_broadcast_may_be_expanded():
    definition = Definition(False, 2)
    assert definition.broadcast_to(X, X) is X
    grown = definition.broadcast_to(Handle("T1", (3,), "float32"), X)
    assert lines_for(definition, grown) == [
        "T2 = fd.ops.broadcast_in_dim(T1, shape=[2, 1, 3], broadcast_dims=[2])"
    ]
    assert definition.tensor("cat", (4, 1, 3), "float32", [X, grown], dim=0).expanded
    assert not definition.like("neg", X).expanded


@settings(max_examples=25)
@given(st.integers(0, 10**9))
def test_a_script_defines_each_name_once_and_before_its_use(index):
    case = campaign_case(3, index, NVFUSER.vocabulary())
    script = NVFUSER.script(case)
    functions = [node for node in ast.parse(script.body).body if isinstance(node, ast.FunctionDef)]
    for function in functions:
        defined = {"fd", "DataType", "float", "complex"}
        for statement in function.body:
            names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
            assert {name.id for name in names if isinstance(name.ctx, ast.Load)} <= defined
            assert defined.isdisjoint(assigned)
            defined |= assigned
    built = re.findall(r"with FusionDefinition\(\) as (\w+):", script.body)
    assert len(script.calls) == len(case.calls)
    assert len(built) == len(functions)
    assert {call.partition(".")[0] for call in script.calls} == set(built)


def test_each_call_runs_its_own_definition_with_the_switches(case_of, with_options):
    small, large = (case_of("return -x", x=f"torch.ones({size})") for size in (4, 9))
    assert NVFUSER.script(small).calls == ("fd.execute(inputs)",)
    case = replace(small, calls=small.calls + large.calls + small.calls)
    script = NVFUSER.script(with_options(case, switches=["tma_pointwise"]))
    assert script.calls == tuple(
        f"fd{number}.execute(inputs, _enable_options=['tma_pointwise'])" for number in (0, 1, 0)
    )
    assert "with FusionDefinition() as fd1:\n    nvfuser_fusion_id1(fd1)" in script.body
