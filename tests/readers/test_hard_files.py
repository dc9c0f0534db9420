"""Files whose calls raise, draw random numbers, take subclasses, or run kernels of their own."""

import sys

import pytest
import torch

from fusecheck.backends import driver_named
from fusecheck.backends.base import Script
from fusecheck.check.as_written import judge_as_written
from fusecheck.check.submission import _read
from fusecheck.errors import UsageError
from fusecheck.execution.executor import Target
from fusecheck.ir.case import Options
from fusecheck.oracle.estimate.perturbation import Perturbation
from fusecheck.readers.pytorch.as_written import EagerRun, check_as_written
from fusecheck.readers.pytorch.module import user_file
from fusecheck.report.repro_as_written import as_written_repro

PLAIN = "def f(x):\n    {}\ndef make_inputs(): return ({},)\n"


def file_of(text):
    return user_file(f"import torch\n{text}", "case.py", "cpu")


def check(text, compiler=lambda f: f, exported=False):
    eager = EagerRun(file_of(text), exported, may_raise=True)
    return check_as_written(eager, lambda site: compiler(site.function), aliasing=True)


def is_decided(verdict):
    return verdict.status == "passed" and verdict.decided_elements == verdict.float_elements > 0


@pytest.mark.filterwarnings("ignore:Use of .* on expanded tensors")
@pytest.mark.parametrize(
    "write",
    [
        "x.expand(2, 3).fill_(7)",
        "x[None].expand(4, 3).zero_()",
        "x.mul_(3).expand(2, 3).masked_fill_(torch.eye(2, 3).bool(), 7)",
        "x.expand(2, 3).index_fill_(1, torch.tensor([1]), x.sum())",
    ],
)
def test_a_write_through_an_expanded_view_is_decided(write):
    text = PLAIN.format(write, "torch.randn(3)")
    assert is_decided(check(text))
    assert check(text, lambda f: lambda x: f(x.clone())).failure.kind == "mutation"


TAGGED = "class Tagged(torch.Tensor): pass\n"
PAIR = "from torch.testing._internal.two_tensor import TwoTensor\n"


@pytest.mark.parametrize(
    "text",
    [
        TAGGED + PLAIN.format("return x.sin_() * 2", "torch.randn(3).as_subclass(Tagged)"),
        TAGGED + PLAIN.format("return x.as_subclass(Tagged) * 3", "torch.randn(3)"),
        TAGGED + "w = torch.randn(3).as_subclass(Tagged)\n" + PLAIN.format("return x * w", "2.5"),
        PAIR + PLAIN.format("return x.sin() * 2", "TwoTensor(torch.randn(3), torch.randn(3))"),
    ],
)
def test_a_tensor_subclass_is_checked_and_not_traced(text):
    assert is_decided(check(text))
    assert check(text, lambda f: lambda x: f(x) * 1.01).failure.kind == "value"
    read = _read(f"import torch\n{text}", "case.py", Target("aot_eager", "cpu", 60))
    assert "tensor subclass" in read.untraceable


def test_an_output_must_keep_its_subclass():
    text = TAGGED + PLAIN.format("return x * 2", "torch.ones(3).as_subclass(Tagged)")
    failure = check(text, lambda f: lambda x: f(x).as_subclass(torch.Tensor)).failure
    assert failure.message == "the class of output 0 is 'Tensor', and in eager 'Tagged'"


PICK = "pick = torch.compile(lambda i: torch.arange(3.0)[i] * 2)\npick(torch.tensor([1]))\n"
CAUGHT = PICK + "try: pick(torch.tensor([5]))\nexcept IndexError: pick(torch.tensor([2]))\n"
UNCAUGHT = [
    PICK + "pick(torch.tensor([5]))\n",
    PLAIN.format("return torch.ones(3)[x]", "torch.tensor([5])"),
]


def clamping(f):
    return lambda i: f(i.clamp(max=2))


@pytest.mark.parametrize("text", [CAUGHT, *UNCAUGHT])
def test_a_call_that_returns_where_eager_raises_is_a_finding(text, monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    failure = check(text, clamping).failure
    assert "returns, where eager raises IndexError" in failure.message
    script = Script((), "compiled = compiler(f)\n", ())
    repro = as_written_repro(file_of(text), failure, script, {}, 60)
    exec(repro, {"compiler": lambda f: f})
    with pytest.raises(AssertionError, match="a result, where eager gives an exception"):
        exec(repro, {"compiler": clamping})


def test_a_script_goes_on_after_an_exception_that_both_raise_and_it_catches():
    def raising_otherwise(f):
        return lambda i: f(i) if i < 3 else 1 / 0

    verdict = check(CAUGHT, raising_otherwise)
    assert (verdict.status, verdict.calls, verdict.missed) == ("passed", 3, ())


@pytest.mark.parametrize("text", UNCAUGHT)
def test_an_exception_that_both_let_out_is_the_files_mistake(text):
    with pytest.raises(UsageError, match=r"case.py, line \d: .* run eagerly on cpu, raised Index"):
        check(text)


def test_nothing_is_compared_after_a_call_that_has_written_and_raised():
    text = (
        "x = torch.ones(3)\ng = torch.compile(lambda i: x.add_(1)[i])\ng(0)\n"
        "try: g(5)\nexcept IndexError: g(1)\n"
    )
    verdict = check(text, lambda f: lambda i: f(i) if i < 3 else 1 / 0)
    assert verdict.status == "passed"
    assert verdict.missed == ("the calls after call 2, which writes an input and then raises",)


@pytest.mark.parametrize(
    "result",
    [
        "torch.nn.functional.dropout(x.sin(), 0.3).tanh()",
        "torch.native_dropout(x.sin(), 0.3, True)[0]",
        "x * torch.randn_like(x) + torch.randint(5, (1,))",
        "torch.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)",
    ],
)
def test_random_numbers_must_be_eagers(result):
    text = PLAIN.format(f"return {result}", "torch.randn(1, 2, 4, 4, requires_grad=True)")
    verdict = check(text)
    assert is_decided(verdict)
    assert "gradient" in {each.kind for each in verdict.compared}
    assert check(text, lambda f: lambda x: (torch.rand(9), f(x))[1]).failure.kind == "value"


def test_a_model_may_draw_otherwise_when_it_knows_that_it_is_compiled():
    # As attention does on a GPU, where a mask that is made only then selects another kernel.
    result = "torch.rand(3) if torch.compiler.is_compiling() else torch.rand(4)[1:]"
    text = "import torch\n" + PLAIN.format(f"return x + ({result})", "torch.ones(3)")
    assert is_decided(judge_as_written(text, "case.py", "eager", "cpu", {}))


def drawing_first(f):
    return lambda x: (torch.rand(9), f(x))[1]


def test_other_random_numbers_are_no_finding_where_eagers_are_not_promised():
    text = "import torch\n" + PLAIN.format("return x + torch.rand(3)", "torch.ones(3)")
    verdict = judge_as_written(text, "case.py", f"{__name__}:drawing_first", "cpu", {})
    assert (verdict.status, "does not promise" in verdict.reason) == ("unsupported", True)


TWICE = """
@torch.library.custom_op("hard_files::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor: return x * 2
twice.register_fake(torch.empty_like)
"""


@pytest.mark.parametrize(
    "result", ["twice(x)", "torch.cond(x.sum() > 0, lambda x: twice(x), lambda x: -x, (x,))"]
)
def test_a_pass_says_that_a_custom_ops_body_was_not_checked(result):
    text = f"import torch\n{TWICE}" + PLAIN.format(f"return {result}", "torch.ones(3)")
    verdict = judge_as_written(text, "case.py", "correct:identity", "cpu", {})
    assert verdict.status == "passed"
    assert "body of hard_files::twice was not checked" in verdict.reason
    assert "`fusecheck kernel FILE`" in verdict.reason


def test_a_scripts_config_reaches_its_cases():
    text = (
        "import torch, torch._inductor.config as config\n"
        "with config.patch({'max_autotune_gemm_backends': 'CPP', 'cpp.simdlen': 256,\n"
        "                   'pattern_matcher': False, 'cpp.cxx': (None, 'clang++')}):\n"
        "    torch.compile(abs, options={'unroll_reductions_threshold': 1})(torch.ones(2))\n"
    )
    read = _read(text, "case.py", Target("inductor", "cpu", 60))
    assert (read.settings, read.other_settings) == ((("pattern_matcher", False),), ("cpp.cxx",))
    body = driver_named("inductor").compile_script(Options(switches=read.switches)).body
    for setting in ("gemm_backends': 'CPP'", "simdlen': 256", "threshold': 1"):
        assert setting in body


def test_a_case_cannot_name_a_program_for_inductor_to_run():
    options = Options(switches=("cpp.cxx=echo", "no_such_setting=1"))
    assert "options" not in driver_named("inductor").compile_script(options).body


COUNTING = """
f = torch.nn.BatchNorm1d(3)
def make_inputs(): return torch.randn(4, 3)
CALLS = [make_inputs, make_inputs]
"""


def test_an_exported_graph_is_not_held_to_gradients_or_a_models_state():
    verdict = check(COUNTING, lambda f: torch.no_grad(torch.nn.BatchNorm1d(3).forward), True)
    assert (verdict.status, verdict.calls) == ("passed", 1)
    assert verdict.missed[0].startswith("state that an exported graph keeps to itself")
    text = PLAIN.format("return x.add_(1) * 2", "torch.ones(3)")
    assert check(text, lambda f: lambda x: f(x.clone()), True).failure.kind == "mutation"


def test_a_script_may_call_in_inference_mode():
    text = "with torch.inference_mode(): torch.compile(torch.Tensor.sin_)(torch.randn(3))\n"
    assert is_decided(check(text))
    assert check(text, lambda f: torch.sin).failure.kind == "mutation"


def test_numpys_random_numbers_are_eagers_under_dynamo():
    text = PLAIN.format("return x + torch.from_numpy(numpy.random.rand(3))", "torch.ones(3)")
    text = f"import numpy, torch\n{text}"
    with torch._dynamo.config.patch(use_numpy_random_stream=False):
        assert judge_as_written(text, "case.py", "eager", "cpu", {}).status == "passed"


def test_bounds_that_cannot_be_estimated_are_not_put_down_to_rounding(monkeypatch):
    monkeypatch.setattr(Perturbation, "write", lambda *_: 1 / 0)
    (missed,) = check(PLAIN.format("return x.sin()", "torch.ones(3)")).missed
    assert "estimates bounds raise ZeroDivisionError" in missed
