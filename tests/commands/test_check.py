import json
from functools import partial
from pathlib import Path

import pytest
import torch

from fusecheck import Unsupported, save_case
from fusecheck.backends import driver_for, driver_named
from fusecheck.check.examine import _lacking_ops, _with_backward
from fusecheck.execution.judge import judge
from fusecheck.readers.pytorch.as_written import EagerRun
from fusecheck.readers.pytorch.case import other_traces, traced, traced_case
from fusecheck.readers.pytorch.generated import exported_program_file
from fusecheck.readers.pytorch.module import user_file
from fusecheck.rewrite.candidate import without_ops
from fusecheck.rewrite.input_edits import without_gradients

PROGRAMS = Path(__file__).parents[2] / "benchmarks" / "programs"
PLAIN = "import torch\ndef f(x): return {}\ndef make_inputs(): return {}\n"
RUNNABLE = """\
import torch

class Repro(torch.nn.Module):
    def forward(self, size, rows):
        return (torch.ops.aten.cumsum.default(rows, 0),)

def load_args(reader):
    reader.symint(3)
    buffer = reader.storage(None, 24, device=torch.device(type="cuda", index=0))
    reader.tensor(buffer, (3, 2), (1, 3), is_leaf=True)

load_args._version = 0
mod = Repro()
if __name__ == "__main__":
    from torch._dynamo.repro.after_aot import run_repro
    run_repro(mod, load_args, accuracy=False, command="run", save_dir="/gone")
"""


@pytest.fixture
def check(cli, tmp_path):
    """Gives the exit status, the output and the findings."""

    def run(file, backend, *more):
        if "\n" in str(file):
            (tmp_path / "case.py").write_text(file)
            file = "case.py"
        out = tmp_path / f"out{len(list(tmp_path.glob('out*')))}"
        status, output = cli("check", file, "--backend", backend, "--out", out, *more)
        return status, output, json.loads((out / "summary.json").read_text())["findings"]

    return run


def test_a_wrong_gradient_is_shrunk_and_once_known_is_still_called_miscompiled(check, cli):
    text = PLAIN.format("(x.exp() + 1).tanh().sum(0)", "torch.randn(3, 4, requires_grad=True)")
    backend = "planted_gradients:tanh_backward_is_off"
    status, _, (finding,) = check(text, backend)
    assert (status, finding["kind"], finding["ops"]) == (1, "gradient", ["tanh"])
    assert finding["repro_fails"]
    assert check(f"out0/{finding['path']}/repro.py", "correct:identity")[0] == 0
    cli("accept", "out0")
    status, output, _ = check(text, backend)
    assert status == 0
    assert f"Miscompiled, by a known issue: {finding['title']}" in output
    assert f"Your code meets {finding['id']} in tanh at case.py:" in output


@pytest.mark.lengthy
def test_a_fault_in_a_training_steps_backward_pass_is_shrunk_to_its_op(check):
    backend = "planted_gradients:tanh_backward_is_off"
    status, _, (finding,) = check(PROGRAMS / "loss_backward.py", backend)
    assert (status, finding["ops"]) == (1, ["aten.tanh_backward.default"])
    assert "estimated: aten.tanh_backward" in finding["notes"][0]


def test_a_pass_says_what_was_compared(check):
    status, output, _ = check(PROGRAMS / "conv_block.py", "correct:identity")
    assert status == 0
    for words in ("6 written inputs (f.1.running_mean", "7 gradients (", "aten.convolution"):
        assert words in output


@pytest.mark.parametrize(
    ("result", "warning"),
    [
        ("(x @ x.T @ x @ x.T).inverse()", "of output 0 could be decided"),
        ("x + 1, {x}", "Not compared: output 1, a set"),
    ],
)
def test_less_than_a_user_would_assume_is_no_pass(check, result, warning):
    status, output, _ = check(PLAIN.format(result, "torch.randn(60, 60)"), "correct:identity")
    assert (status, warning in output) == (2, True), output


def test_a_graph_break_is_checked_as_its_user_compiles_it(check):
    text = PLAIN.format("x.sin() * 2 if x.sum() > 0 else x.cos()", "torch.rand(4)")
    assert check(text, "aot_eager")[0] == 0


def ops_of(text):
    return [node.op for node in traced_case(user_file(text, "file.py", "cpu")).program.nodes]


def test_the_scripts_that_torch_compile_writes_are_read():
    assert ops_of(RUNNABLE) == ["cumsum"]


def test_an_exported_program_is_read(tmp_path, cli):
    exported = torch.export.export(torch.nn.PReLU(), (torch.randn(3),))
    torch.export.save(exported, tmp_path / "model.pt2")
    assert ops_of(exported_program_file(tmp_path / "model.pt2")) == [
        "aten._prelu_kernel.default",
    ]
    (tmp_path / "broken.pt2").write_bytes(b"\xff")
    assert "torch.export.save" in cli("check", "broken.pt2", "--backend", "aot_eager")[1]


def test_a_transformer_block_is_lowered_for_nvfuser_as_far_as_it_has_the_ops():
    driver = driver_named("nvfuser")
    case = traced_case(user_file((PROGRAMS / "decoder_block.py").read_text(), "block.py", "cpu"))
    with pytest.raises(Unsupported):
        driver.script(case)
    assert "fd.ops.cos" in driver.script(without_ops(case, _lacking_ops(driver, [case]))).body


def test_layers_that_nvfuser_has_no_op_for_reach_it_decomposed():
    file = user_file((PROGRAMS / "decoder_block.py").read_text(), "block.py", "cpu")
    cases = traced(EagerRun(file), "cuda", decomposes=True).cases
    assert not _lacking_ops(driver_named("nvfuser"), cases)
    assert "fd.ops.var_mean" in driver_named("nvfuser").script(cases[0]).body


def test_a_decomposed_layer_keeps_its_gradients():
    text = (
        "import torch\nf = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4))\n"
        "def make_inputs(): return (torch.randn(3, 4, requires_grad=True),)"
    )
    (case,) = traced(EagerRun(user_file(text, "net.py", "cpu")), "cuda", decomposes=True).cases
    (derived,) = _with_backward([case])
    assert len(derived.program.outputs) == 1 + len(case.program.inputs) == 6
    with pytest.raises(Unsupported, match="each call"):
        _with_backward([case, without_gradients(case)])


def test_a_deep_case_passes_on_its_pieces(check, case_of, tmp_path):
    layers = "x = (x @ w).sin(); " * 8
    case = case_of(f"{layers}return x", x="torch.randn(4, 32)", w="torch.randn(32, 32)")
    save_case(case, tmp_path / "deep.json")
    status, output, _ = check("deep.json", "correct:identity")
    assert (status, "Also checked in subgraphs" in output) == (0, True), output


MODEL = """\
import torch

class Gate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.squash = torch.nn.Tanh()

    def forward(self, x):
        x = x.exp() + 1
        return self.squash(x) * 3

net = torch.nn.Sequential(torch.nn.Linear(4, 4), Gate())

def f(x):
    {}

def make_inputs():
    return (torch.randn(3, 4),)
"""


@pytest.mark.parametrize("body", ["return net(x)", "net(x).sum().backward()"])
def test_a_finding_names_its_line_in_the_model_and_how_wrong_that_was(check, tmp_path, body):
    backend = "planted_gradients:tanh_backward_is_off"
    status, output, (finding,) = check(MODEL.format(body), backend)
    assert status == 1
    assert finding["sources"] == [{"file": "case.py", "line": 10, "module": "1.squash"}]
    assert "shrinking a failure of" in output
    folder = tmp_path / "out0" / finding["path"]
    for text in (
        output,
        *(p.read_text() for p in (folder / "issue.md", folder / "../../index.html")),
    ):
        assert "at case.py:10, in 1.squash" in text
        assert "elements are wrong, by up to" in text
    assert "case.py" not in (folder / "case.json").read_text()


def test_a_file_that_raises_in_eager_and_compiled_is_refused_before_any_report(cli, tmp_path):
    (tmp_path / "case.py").write_text(PLAIN.format("x[5]", "torch.ones(2)"))
    status, output = cli("check", "case.py", "--backend", "correct:identity", "--out", "out")
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert "case.py, line 2: f, run eagerly on cpu, raised IndexError" in output


def slightly_off(graph, inputs):
    for node in graph.graph.find_nodes(op="call_function", target=torch.erf):
        node.target = lambda x: x.erf() * 1.02
    graph.recompile()
    return graph


def test_an_error_within_a_traces_derived_bounds_is_found_in_finer_pieces():
    text = PLAIN.format("(torch.erf(x @ x) / 50 + 1) @ x", "torch.randn(64, 64) / 40")
    eager, wrong = (
        EagerRun(user_file(text, "case.py", "cpu")),
        driver_for(partial(torch.compile, backend=slightly_off)),
    )
    usual = traced(eager, "cpu")
    assert {judge(case, wrong, "cpu").status for case in usual.cases + usual.pieces} == {"passed"}
    assert judge(other_traces(eager, "cpu", 0)[0], wrong, "cpu").failure.kind == "value"
