"""Scripts as people paste them: their text, their inputs and their mistakes."""

import sys
import textwrap

import pytest
import torch

from fusecheck.eager.arguments import make_arguments
from fusecheck.eager.execute import eager_function
from fusecheck.eager.trace import trace
from fusecheck.errors import UsageError
from fusecheck.ir.case import Options, Values
from fusecheck.ir.layout import Layout
from fusecheck.readers.nvfuser.script import is_nvfuser_script, read_nvfuser_script
from fusecheck.readers.source_file import read_source

DEFINITION = """\
import torch
from nvfuser import FusionDefinition, DataType

def nvfuser_fusion_id7(fd : FusionDefinition) -> None :
    T0 = fd.define_tensor(symbolic_sizes=[-1, 1], contiguous=[True, True], dtype=DataType.Half)
    S1 = fd.define_scalar(None, dtype=DataType.Double)
    S2 = fd.define_scalar(6, dtype=DataType.Int)
    V3 = fd.define_vector([S2, 5], dtype=DataType.Int)
    T4 = fd.ops.broadcast_in_dim(T0, output_shape=V3, broadcast_dims=[0, 1])
    T5 = fd.ops.sum(fd.ops.mul(T4, S1), axes=[1], keepdim=False, dtype=DataType.Null)
    fd.add_output(fd.ops.maximum(T5, fd.define_constant(float("-inf"))), stride_order=[0])
"""
RUN = """
with FusionDefinition() as fd:
    nvfuser_fusion_id7(fd)

inputs = [
    torch.testing.make_tensor((6, 1), dtype=torch.float16, device='cuda:0'),
    0.5,
]
fd.execute(inputs)
"""
SCRIPT = DEFINITION + RUN
DTYPES = ("bool", "int64", "bfloat16", "complex64")
PROSE = """It fails:

Traceback (most recent call last):
  File "a.py", line 3, in <module>
    with FusionDefinition() as fd:
RuntimeError: INTERNAL ASSERT FAILED

with repro:

"""


def read(text):
    return read_nvfuser_script(text, "s.py")


def with_inputs(inputs, body="fd.add_output(fd.ops.set(x[0]))", ending="fd.execute(inputs)"):
    return f"""inputs = {inputs}
with FusionDefinition() as fd:
    x = [fd.from_pytorch(tensor) for tensor in inputs]
    {body}
{ending}
"""


def test_legacy_spellings_are_printed_for_nvfuser_direct():
    assert read(SCRIPT).definition.splitlines() == [
        "def nvfuser_fusion_id0(fd: FusionDefinition) -> None:",
        "    T0 = fd.define_tensor(shape=[-1, 1], contiguity=[True, None], dtype=DataType.Half, "
        "is_cpu=False)",
        "    S1 = fd.define_scalar(None, dtype=DataType.Double)",
        "    S2 = fd.define_scalar(6, dtype=DataType.Int)",
        "    T3 = fd.ops.broadcast_in_dim(T0, shape=[S2, 5], broadcast_dims=[0, 1])",
        "    T4 = fd.ops.mul(T3, S1)",
        "    T5 = fd.ops.sum(T4, dims=[1], keepdim=False)",
        '    S6 = fd.define_scalar(float("-inf"), dtype=DataType.Double)',
        "    T7 = fd.ops.maximum(T5, S6)",
        "    T8 = fd.ops.stride_order(T7, stride_order=[0])",
        "    fd.add_output(T8)",
    ]


@pytest.mark.parametrize(("text", "factor"), [(SCRIPT, 0.5), (DEFINITION, 1.5)])
def test_given_and_made_up_inputs_compute_the_definition(text, factor):
    script = read(text)
    case = script.case
    x, number = make_arguments(case.program, case.calls[0])
    (got,) = eager_function(case.program, "cpu")(x, number)
    assert (x.shape, number) == ((6, 1), factor)
    torch.testing.assert_close(got, x[:, 0].float() * 5 * factor)
    assert case.options == Options(symbolic_sizes=True)
    assert bool(script.notes) == (text is DEFINITION)


@pytest.mark.parametrize(
    "text",
    [
        PROSE + SCRIPT + "\nps. It works on another GPU.\n\n[someone]\n\nf(torch.ones(1))\n",
        f"{PROSE}```python\n{SCRIPT}```\nThanks",
        PROSE + textwrap.indent(SCRIPT, "> ", lambda _: True),
        PROSE + textwrap.indent(SCRIPT, "[rank0]:     "),
        DEFINITION + "\nand it is run like this:\n" + RUN,
        SCRIPT.replace("from nvfuser ", "from nvfuser_direct ").replace("execute", "validate"),
        SCRIPT.replace("fd.execute(inputs)", ""),
        SCRIPT.replace("fd.execute", "(out,) = fd.execute")
        + "torch.cuda.synchronize()\nprint(out)\nassert torch.allclose(out, out + 1)\n"
        + "torch.testing.assert_close(out, inputs[0].sum(1))\n",
    ],
    ids=["prose", "fence", "quoted", "log", "split", "direct", "unexecuted", "own-checks"],
)
def test_the_surroundings_do_not_matter(text, capsys, tmp_path):
    (tmp_path / "saved.py").write_text(text, "utf-8-sig", newline="\r\n")
    assert read(read_source(tmp_path / "saved.py")) == read(SCRIPT)
    assert is_nvfuser_script(text)
    assert read(text) == read(SCRIPT)
    assert not capsys.readouterr().out


def test_a_pytorch_file_that_mentions_nvfuser_is_not_a_script():
    assert not is_nvfuser_script("# Fails in FusionDefinition.\ndef f(x):\n    return x + 1\n")


@pytest.mark.parametrize("quotation", ["# {}", '"""{}"""'])
def test_a_pytorch_file_that_quotes_a_definition_is_not_a_script(quotation):
    remark = quotation.format("In a FusionDefinition, this is fd.ops.sum(T0).")
    assert not is_nvfuser_script(f"{remark}\ndef f(x):\n    return x.sum()\n")


def test_modules_are_restored_even_after_an_error(monkeypatch):
    installed = object()
    monkeypatch.setitem(sys.modules, "nvfuser_direct", installed)
    monkeypatch.delitem(sys.modules, "nvfuser", raising=False)
    with pytest.raises(UsageError):
        read(SCRIPT + "1 / 0\n")
    assert sys.modules["nvfuser_direct"] is installed
    assert "nvfuser" not in sys.modules


def test_huge_inputs_keep_their_layout_and_sharing_without_being_allocated():
    base = "(base := torch.randn(2**32, device='cuda:0'))"
    case = read(with_inputs(f"[{base}.as_strided((9, 4), (2**28, 0), 3), base[5::2]]")).case
    (call,) = case.calls
    assert [(view.storage, view.layout) for view in call.views] == [
        (0, Layout((9, 4), (2**28, 0), 3)),
        (0, Layout((2**31 - 2,), (2,), 5)),
    ]
    assert trace(case.program, call, shapes_only=True)[case.program.outputs[0]].shape == (9, 4)


@pytest.mark.parametrize(
    ("source", "low", "high"),
    [
        ("torch.testing.make_tensor(999, dtype=torch.float32, device='cuda', low=2, high=5)", 2, 5),
        (
            "torch.testing.make_tensor(999, dtype=torch.half, device='cuda', low=0.25, high=0.5)",
            0.25,
            0.5,
        ),
        ("torch.randint(3, 7, (999,), device='cuda:0').as_strided((333,), (3,))", 3, 6),
        ("torch.empty(999).normal_(10, 1)", 7, 13),
        ("torch.rand(999).cuda() * 2 + 10", 10, 12),
        ("torch.rand(999).to('cuda', torch.float64)", 0, 1),
        ("torch.full((100, 100), 2.5, device='cuda')", 2.5, 2.5),
        ("torch.tensor([[1.5, -2.0]], device='cuda').T", -2, 1.5),
    ],
)
def test_values_fill_the_range_that_the_script_states(source, low, high):
    case = read(with_inputs(f"[{source}]")).case
    (x,) = make_arguments(case.program, case.calls[0])
    assert low <= x.min() <= low + 0.05
    assert high - 0.05 <= x.max() <= high


def first_input(script):
    return make_arguments(script.case.program, script.case.calls[0])[0]


def read_input(statements):
    return read(f"{statements}\n{with_inputs('[m, torch.randn(2)]')}")


@pytest.mark.parametrize(
    "statements",
    [
        "m = torch.ones(128, 128, device='cuda').tril()",
        "m = torch.ones(128, 128).tril_().cuda() * 2",
        "m = torch.zeros(128, 128); m[:, 64:] = float('-inf')",
        "m = torch.zeros(128, 128); m[:, 64:].fill_(1)",
        "m = torch.zeros(128, 128); m.data[0] += 1",
        "m = torch.zeros(128, 128); torch.cumsum(torch.ones(128, 128), 0, out=m)",
        "m = torch.zeros(128, 128).masked_fill(torch.eye(128).bool(), -1e9)",
        "m = torch.zeros(128, 128) + torch.arange(128)",
        "m = torch.randn(4, 4); m[0, 0] = float('nan')",
        "m = torch.randn(4, 4); torch.nn.functional.relu(m, inplace=True)",
        "m = torch.randn(4, 4) * 1e30",
        "m = torch.randint(0, 2, (4, 4)) * -1e9",
        "m = (torch.rand(4, 4) / 10 > 0.05).long()",
        "m = torch.randn(4, 4).sort().values",
        "m = torch.zeros(4, 4); m[0] = torch.randn(4); m = m.t() * 2",
        "m = torch.ones(128, 128).view(torch.int32)",
        "m = torch.arange(5000.0)",
        "m = torch.arange(128)[:, None] >= torch.arange(128)",
    ],
)
def test_data_that_is_not_kept_gets_a_note_and_is_no_constant(statements):
    script = read_input(statements)
    (note,) = script.notes
    assert note.startswith("The data of input 0 (")
    assert len(first_input(script).unique()) > 1


@pytest.mark.parametrize(
    "statements",
    [
        "m = torch.ones(64, 64).tril(); m[0, 0] = float('nan')",
        "m = (torch.ones(128, 128).t().contiguous() * 3).half().requires_grad_()",
        "m = torch.full((128, 128), float('nan'))",
        "m = torch.full((128, 128), 2.5).long().float()",
        "m = torch.ones(128, 128).bool().clone()",
        "m = torch.randn(128, 128).new_zeros(5000)",
        "m = torch.empty(128, 128).copy_(torch.tensor(7.0))",
        "m = torch.ones(2).repeat(5000)",
    ],
)
def test_small_and_constant_data_is_kept(statements):
    script, namespace = read_input(statements), {"torch": torch}
    exec(statements, namespace)
    torch.testing.assert_close(first_input(script), namespace["m"], equal_nan=True)
    assert not script.notes


@pytest.mark.parametrize(
    "source",
    [
        *(f"torch.testing.make_tensor(9, dtype=torch.{d}, device='cuda')" for d in DTYPES),
        "torch.randn(99, device='cuda').as_strided((9, 2), (3, 0))",
        "(torch.randn(9) / 8).to('cuda', torch.half)",
        "torch.randint(0, 2, (9,)).bool()",
        "torch.empty(9)",
    ],
)
def test_plain_random_data_needs_no_note(source):
    assert not read_input(f"m = {source}").notes


def test_each_ignored_execute_option_is_named():
    ending = """fd.execute(inputs, _enable_options=["id_model"])
fd.execute(inputs, _disable_options=["fma"], profile=True, print_repro=False)"""
    notes = read(with_inputs("[torch.randn(5)]", ending=ending)).notes
    for note, name in zip(notes, ("_disable_options", "profile", "_enable_options"), strict=True):
        assert name in note


def test_indices_are_brought_into_range_unless_they_are_literal():
    inputs = "[torch.randn(50), torch.randint(-9, 9, (7,)), torch.tensor([4, 2])]"
    body = "[fd.add_output(fd.ops.index_select(x[0], fd.ops.set(i), 0)) for i in x[1:]]"
    _, drawn, literal = read(with_inputs(inputs, body)).case.calls[0].storages
    assert drawn.values == Values("whole", 1, 0, 49)
    assert literal.values.literal == (4, 2)


def test_only_a_0_dim_tensor_left_on_the_cpu_is_a_cpu_scalar():
    inputs = "[torch.tensor(1.0, device='cuda') + 1, torch.randn(()), torch.ones(()).cuda()]"
    kinds = [p.kind for p in read(with_inputs(inputs)).case.program.inputs]
    assert kinds == ["tensor", "cpu_scalar", "tensor"]


def test_made_up_inputs_follow_the_declared_layout():
    text = """def nvfuser_fusion(fd):
    T0 = fd.define_tensor([2, 3, 4], [None, False, True], stride_order=[0, 2, 1])
    fd.add_output(fd.ops.neg(T0))
"""
    assert read(text).case.calls[0].views[0].layout == Layout((2, 3, 4), (1, 0, 3))


def test_a_stride_0_axis_declared_as_ordinary_sets_the_option():
    text = """with FusionDefinition() as fd:
    fd.add_output(fd.ops.neg(fd.define_tensor([-1], [False])))
fd.execute([torch.randn(1).expand(5)], _enable_options=["tma_pointwise"])
"""
    assert read(text).case.options == Options(True, 1, ("ordinary-stride-0", "tma_pointwise"))


def test_calls_that_share_the_last_program_are_kept():
    body = "fd.add_output(fd.ops.broadcast_in_dim(fd.ops.sum(x[0], [0]), x[0].shape(), []))"
    ending = "for size in (1, 7, 9):\n    fd.execute([torch.randn(size)])"
    text = with_inputs("[torch.randn(5)]", body, ending)
    script = read(text)
    assert [call.views[0].layout.sizes for call in script.case.calls] == [(7,), (9,)]
    assert "1 of the script's 3 calls" in script.notes[0]


def test_every_unreadable_op_is_named():
    body = "fd.add_output(fd.ops.sdpfa_fwd(fd.ops.rand_like(x[0]))[0])\n    fd.ops.erfcinv(x[0])"
    with pytest.raises(UsageError, match=r"s.py, line 4: .*: erfcinv, rand_like, sdpfa_fwd\."):
        read(with_inputs("[torch.randn(5)]", body))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("axes=[1],", "axes=[1,", r"line 19: .*Mend the line"),
        ("axes=[1]", "axes=[2]", r"line 19: sum: axis 2 does not exist in shape \(6, 5\)"),
        ("axes=", "over=", r"line 19: fd.ops.sum has an unknown .* 'over'. Give it: arg, dims"),
        ("mul(T4, S1)", "mul(T9, S1)", r"line 19: the script raised NameError: name 'T9'"),
        ("mul(T4, S1)", "mul(T4, 'a')", r"line 19: a definition cannot take a str"),
        ("mul(T4, S1)", "cast(T4, DataType.Float8_e8m0fnu)", r"line 19: cast: .*Float8_e8m0fnu"),
        ("(6, 1)", "(7, 1)", r"line 18: broadcast_in_dim does not fit its operands"),
        ("torch.float16", "torch.int32", r"line 14: .*declared float16 \[-1, 1\] .* int32"),
        ("    0.5,\n", "", r"the definition has 2 inputs and is given 1"),
        ("stride_order=[0]", "T4", r"line 20: add_output: the alias is not an input"),
        ("stride_order=[0]", "T0", r"line 20: add_output: float32 \[6\] is written to float16"),
        ("def nvfuser_fusion_id7(fd : FusionDefinition) -> None :", "", r"no complete nvFuser"),
    ],
)
def test_a_broken_script_gets_its_line_and_cause(old, new, message):
    with pytest.raises(UsageError, match=message):
        read(PROSE + SCRIPT.replace(old, new))
