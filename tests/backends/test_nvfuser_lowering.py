"""The text of the lowering. Whether nvFuser computes it rightly is the campaign's question."""

import contextlib
import re
from dataclasses import replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fusecheck.backends import driver_named
from fusecheck.backends.nvfuser.errors import nvfuser_error_identity
from fusecheck.backends.nvfuser.lower import lower
from fusecheck.eager.execute import eager_function
from fusecheck.eager.trace import trace
from fusecheck.errors import InvalidCase, Unsupported
from fusecheck.fuzz.shipped import read_shipped, shipped_path
from fusecheck.ir.case import Options, make_node
from fusecheck.ops.casefile import parse_case
from fusecheck.oracle.check import check_calls
from fusecheck.readers.nvfuser.script import read_nvfuser_script
from fusecheck.report.input_source import inputs_source, recipe_sources
from fusecheck.rewrite.decompose import faithful_parts
from fusecheck.rewrite.functionalise import functional_program
from fusecheck.strategies.campaign import campaign_case, varied_case
from fusecheck.triage.features import present_features

NVFUSER = driver_named("nvfuser")


def text(case):
    return "\n".join(lower(case).definitions[0])


@settings(max_examples=120)
@given(st.integers(0, 10**9))
def test_read_back_with_nvfusers_semantics_it_means_the_same(index):
    case = campaign_case(
        2,
        index,
        NVFUSER.vocabulary().restricted(
            layouts=["contiguous", "expanded", "size-1", "permuted", "gapped", "0-dim"]
        ),
    )
    case = replace(case, calls=case.calls[:1])
    assume(case.program.outputs or functional_program(case).writes)
    plain = replace(case, calls=(_with_whole_values(case.calls[0]),))
    script = NVFUSER.script(plain)
    parts = ["import torch", *script.imports, "device = 'cuda'", *recipe_sources([plain])]
    parts += [
        script.body,
        inputs_source("make", case.program, plain.calls[0]),
        "fd.execute(make())",
    ]
    function = eager_function(read_nvfuser_script("\n".join(parts), "s.py").case.program, "cpu")
    verdict = check_calls(case, lambda _, inputs: function(*inputs), "cpu", aliasing=False)
    assert verdict.failures == ()


def _with_whole_values(call):
    storages = tuple(
        replace(s, values=replace(s.values, kind="whole")) if s.values.kind == "extreme" else s
        for s in call.storages
    )
    return replace(call, storages=storages)


def test_both_ways_to_declare_stride_zero(case_of):
    case = case_of("return -x", x="torch.ones(3, 1, 1).expand(3, 1, 4)")
    assert "shape=[3, 1, 4], contiguity=[True, None, None]" in text(case)
    case = replace(case, options=Options(symbolic_sizes=True, switches=("ordinary-stride-0",)))
    assert "shape=[-1, 1, -1], contiguity=[False, None, False]" in text(case)


def test_contiguity_is_listed_in_memory_order(case_of):
    case = case_of("return -x", x="torch.ones(4, 6)[:, :3].T")
    assert (
        "contiguity=[False, True], dtype=DataType.Float, is_cpu=False, stride_order=[0, 1]"
        in text(case)
    )


def test_one_store_for_each_input_each_with_its_own_value(case_of):
    case = case_of("x.add_(1); x.mul_(2); y.copy_(x)", x="torch.ones(3)", y="torch.ones(3)")
    stores = [line for line in lower(case).definitions[0] if line.startswith("fd.add_output")]
    assert stores == ["fd.add_output(T6, T0)", "fd.add_output(T7, T1)"]


def test_a_broadcast_value_is_made_dense_before_it_is_stored(case_of):
    assert "fd.ops.where" in text(case_of("x.copy_(y)", x="torch.ones(2, 3)", y="torch.ones(3)"))
    assert "fd.ops.where" not in text(case_of("x.add_(y)", x="torch.ones(2, 3)", y="torch.ones(3)"))


def test_half_arithmetic_is_cast_up_and_back(case_of):
    lines = lower(case_of("return -x", x="torch.ones(3).half()")).definitions[0]
    assert lines[1:4] == [
        "T1 = fd.ops.cast(T0, dtype=DataType.Float)",
        "T2 = fd.ops.neg(T1)",
        "T3 = fd.ops.cast(T2, dtype=DataType.Half)",
    ]


def test_calls_share_a_definition_when_sizes_are_symbolic(case_of):
    small, large = (case_of("return x[1:]", x=f"torch.ones({size})") for size in (4, 9))
    case = replace(small, calls=small.calls + large.calls)
    assert lower(case).definition_of_call == [0, 1]
    assert lower(replace(case, options=Options(symbolic_sizes=True))).definition_of_call == [0, 0]


def test_ops_that_nvfuser_lacks_are_declined(case_of):
    with pytest.raises(Unsupported, match="no flip"):
        lower(case_of("return x.flip(0)", x="torch.ones(3)"))


def test_an_errors_identity_leaves_out_the_program():
    def message(line, axis):
        return (
            "Error from segmentation group 1:  INTERNAL ASSERT FAILED at /src/csrc/ir/nodes.cpp:"
            f"{line}, please report a bug with repro script to NVFuser at https://x/issues. \n"
            f"Expected a . Bad axis iS{axis}{{8}} of T{axis}_g_float[...]\n"
            f"Exception raised from check at /src/csrc/ir/nodes.cpp:{line} "
            "(most recent call first):\nframe #0: nvfuser::nvfCheckFail"
        )

    identity, shown = nvfuser_error_identity(message(10, 3))
    assert identity == nvfuser_error_identity(message(99, 7))[0]
    assert identity == "ir/nodes.cpp check: Expected a . Bad axis"
    assert "iS3{8}" in shown
    assert "frame" not in shown


def test_the_variance_of_a_scalar_is_still_a_variance(case_of):
    case = case_of("return x.var(0, correction=0)", x="torch.tensor(3.0)")
    assert "fd.ops.var(" in text(case)


def test_only_an_output_of_cpu_scalars_alone_is_declined(case_of):
    def with_cpu_scalar(body):
        case = case_of(body, x="torch.tensor(3.0)", y="torch.ones(2)")
        x, *others = case.program.inputs
        inputs = (replace(x, kind="cpu_scalar"), *others)
        return replace(case, program=replace(case.program, inputs=inputs))

    assert "is_cpu=True" in text(with_cpu_scalar("return -x * y"))
    with pytest.raises(Unsupported, match="CPU scalars alone"):
        lower(with_cpu_scalar("return -x, -y"))
    assert NVFUSER.refusal(RuntimeError("No executor supports provided fusion.")) is None


def test_float8_is_copied_without_promotion(case_of):
    case = case_of("return x, y", x="torch.ones(2)", y="torch.ones(2).to(torch.float8_e5m2)")
    copy = make_node("", "copy_", *case.program.input_names)
    assert "fd.ops.cast" in text(replace(case, program=replace(case.program, nodes=(copy,))))


def test_a_tensor_is_never_given_where_nvfuser_takes_a_scalar(case_of):
    case = case_of("return x + y", x="torch.ones(3)", y="torch.ones(())")
    x, y = case.program.input_names
    filled = text(with_nodes(case, make_node("t", "full", y, shape=(9,), dtype="int64")))
    assert "broadcast_in_dim(T2, shape=[9], broadcast_dims=[])" in filled
    assert "ops.full" not in filled
    padded = text(with_nodes(case, make_node("t", "pad", x, y, widths=(1, 1))))
    assert re.search(r"ops.where\(T\d+, T\d+, T1\)", padded)
    assert not re.search(r"ops.pad\(.*T1\)", padded)


def with_nodes(case, *nodes):
    outputs = tuple(name for node in nodes for name in node.results)
    return replace(case, program=replace(case.program, nodes=nodes, outputs=outputs))


@pytest.fixture(scope="module")
def corpus():
    programs = read_shipped(shipped_path("nvfuser", "cuda")).programs
    return [parse_case(bytes(data).decode(), "corpus") for _, data in programs]


@settings(max_examples=150)
@given(st.integers(0, 10**9))
def test_a_variation_of_the_corpus_is_lowered_or_refused(corpus, index):
    parents = (corpus[index % len(corpus)], corpus[index // len(corpus) % len(corpus)])
    assume(case := varied_case(0, index, NVFUSER.vocabulary(), *parents))
    assert present_features(case)
    with contextlib.suppress(Unsupported):
        assert "fd.add_output" in text(case) or not case.program.outputs


def test_a_float8_constant_keeps_its_fraction(case_of):
    case = case_of("return x.float()", x="torch.ones(3).to(torch.float8_e5m2)")
    case = with_nodes(case, make_node("t", "full_like", *case.program.input_names, 0.5))
    assert "fd.define_scalar(0.5, dtype=DataType.Double)" in text(case)


def test_a_large_input_is_filled_from_a_tensor(case_of):
    case = case_of("return x + y", x="torch.ones(2**20)", y="torch.ones(())")
    filled = with_nodes(case, make_node("", "fill_", *case.program.input_names))
    assert "broadcast_in_dim(T1, shape=[1048576]" in text(filled)


@pytest.mark.parametrize(
    "node",
    [
        make_node("t", "clamp", "x", -1, "y"),
        make_node("t", "threshold", "x", "y", 0),
        make_node("t", "pad", "x", "y", widths=(0, 0)),
        make_node("t", "full_like", "x", "y"),
        make_node("t", "full", "y", shape=(4,), dtype="float32"),
    ],
    ids=lambda node: node.op,
)
def test_a_tensor_for_a_number_has_a_shape_without_data(case_of, node):
    case = with_nodes(case_of("return x + y", x="torch.ones(4)", y="torch.ones(())"), node)
    result = trace(case.program, case.calls[0], shapes_only=True)["t"]
    assert (result.shape, result.dtype) == ((4,), "float32")


def test_a_write_to_one_column_of_an_expanded_input_is_refused(case_of):
    case = case_of("x[:, -1:].add_(1); return x + 1", x="torch.ones(8, 1).expand(8, 8)")
    with pytest.raises(Unsupported, match="overlaps itself"):
        lower(case)


@pytest.mark.parametrize(
    ("op", "attrs", "y"),
    [
        ("aten.mse_loss", {"reduction": "sum"}, "torch.ones(3).bool()"),
        ("aten.rms_norm", {"dim": 0, "eps": 0.125}, "torch.ones(3).double()"),
    ],
)
def test_a_composite_of_mixed_dtypes_gives_eagers_dtype(case_of, op, attrs, y):
    case = case_of("return x * y", x="torch.rand(3)", y=y)
    case = with_nodes(case, make_node("t", op, *case.program.input_names, **attrs))
    parts = faithful_parts(case)
    assert op not in {node.op for node in parts.program.nodes}
    assert trace(parts.program, case.calls[0])["t"].dtype == "float32"


def test_class_weights_may_have_spare_axes(case_of):
    inputs = {"x": "torch.rand(2, 3, 3)", "y": "torch.ones(2, 3).long()", "w": "torch.rand(1, 3)"}
    case = case_of("return x * w, -y", **inputs)
    names = case.program.input_names
    node = make_node("t", "aten.nll_loss", *names, ignore_index=-100, reduction="sum")
    case = with_nodes(case, node)
    parts = eager_function(faithful_parts(case).program, "cpu")
    assert (
        check_calls(case, lambda _, inputs: parts(*inputs), "cpu", aliasing=False).status
        == "passed"
    )


def test_an_integers_hardtanh_has_whole_bounds(case_of):
    case = case_of("return torch.nn.functional.hardtanh(x, -1.5, 2.5)", x="torch.arange(-4, 4)")
    (node,) = faithful_parts(case).program.nodes
    assert node.args[1:] == (-1, 2)


def test_a_formula_that_eager_departs_from_is_not_lowered(case_of):
    case = case_of("return x * y", x="torch.rand(3)", y="torch.rand(3).double()")
    names = case.program.input_names
    with pytest.raises(Unsupported, match="departs"):
        lower(
            with_nodes(case, make_node("t", "aten.huber_loss", *names, delta=1.0, reduction="sum"))
        )


def test_a_constant_holds_no_tensor_and_a_slice_takes_no_spare_axis(case_of):
    case = case_of("return x * y", x="torch.rand(3)", y="torch.rand(1, 1)")
    x, y = case.program.input_names
    window = {"dim": 0, "start": 0, "stop": 1, "step": 1}
    for node in (
        make_node("t", "tensor", y, dtype="float32"),
        make_node("", "assign_slice", x, y, **window),
    ):
        with pytest.raises(InvalidCase, match=r"must be constants|spare leading axes"):
            trace(with_nodes(case, node).program, case.calls[0])
