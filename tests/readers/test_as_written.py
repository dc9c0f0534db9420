import ctypes
import runpy
import subprocess
import sys

import pytest
import torch

from fusecheck.backends.base import Script
from fusecheck.errors import Unsupported, UsageError
from fusecheck.ir.verdict import Failure
from fusecheck.oracle.check import CallRaised
from fusecheck.readers.pytorch.as_written import check_as_written
from fusecheck.readers.pytorch.case import load_pytorch_case
from fusecheck.readers.pytorch.module import SEED
from fusecheck.readers.pytorch.text import text_for_device
from fusecheck.report import repro

SORTING = """\
import torch

def f(x):
    x.mul_(2)
    return x.sort().values / 3, x[1:]

def small():
    return torch.arange(2.0)

def make_inputs():
    return [torch.randn(40, device="cuda")[3::2]]

CALLS = [small, make_inputs]

if __name__ == "__main__":
    raise SystemExit("the user's own main block")
"""


def write_past_the_end(x, values, view):
    ctypes.memset(x.untyped_storage().data_ptr() + x.untyped_storage().nbytes(), 0, 4)
    return values, view


def fill_a_gap(x, values, view):
    x.as_strided((1,), (1,), 4).zero_()
    return values, view


def shorten_a_storage(x, values, view):
    values.untyped_storage().resize_(4)
    return values, view


FAULTS = {
    "value": lambda x, values, view: (values * 1.001, view),
    "shape": lambda x, values, view: (values[None], view),
    "shape beyond the storage": shorten_a_storage,
    "dtype": lambda x, values, view: (values.double(), view),
    "aliasing": lambda x, values, view: (values, view.clone()),
    "mutation in a gap": fill_a_gap,
    "mutation past the end": write_past_the_end,
    "mutation of the layout": lambda x, *outputs: (x.unsqueeze_(0), outputs)[1],
    "error": lambda x, values, view: 1 / 0,
}


def wrong_on_second_call(fault):
    return lambda f: lambda x: f(x) if len(x) == 2 else fault(x, *f(x))


def check(body, inputs, compiler):
    text = f"import torch\ndef f(x): return {body}\ndef make_inputs(): return {inputs}\n"
    return check_as_written(load_pytorch_case(text, "case.py"), compiler, "cpu", aliasing=True)


def as_written_repro(text, body, device, failure):
    script = Script((), body + "\n", ())
    return repro.as_written_repro(
        text_for_device(text, device), SEED, failure, script, device, {}, 60
    )


@pytest.fixture(autouse=True)
def _restored_excepthook(monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)


def run_script(tmp_path, failure, compiler):
    path = tmp_path / "repro.py"
    path.write_text(as_written_repro(SORTING, "compiled = compiler(f)", "cpu", failure))
    runpy.run_path(str(path), {"compiler": compiler}, "__main__")


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_and_its_script_fails_until_it_is_fixed(name, tmp_path):
    user, compiler = load_pytorch_case(SORTING, "case.py"), wrong_on_second_call(FAULTS[name])
    try:
        failure = check_as_written(user, compiler, "cpu", aliasing=True).failure
    except CallRaised as raised:
        failure = Failure("error", repr(raised.__cause__), raised.call)
    assert (failure.kind, failure.call) == (name.split()[0], 1)
    with pytest.raises(ZeroDivisionError if name == "error" else AssertionError):
        run_script(tmp_path, failure, compiler)
    run_script(tmp_path, failure, lambda f: f)


def test_a_script_uses_each_elements_bound_where_no_one_tolerance_serves(tmp_path):
    def compiler(f):
        def compiled(x):
            values, view = f(x)
            values[values.abs().argmin()] *= 1.001
            return values, view

        return compiled

    failure = check_as_written(load_pytorch_case(SORTING, "case.py"), compiler, "cpu", True).failure
    each = Failure("value", "", failure.call, output=0, elements=failure.elements)
    with pytest.raises(AssertionError):
        run_script(tmp_path, each, compiler)


PLAIN = "def f(x): return x + {}\ndef make_inputs(): return torch.randn(3{})\n"
CLASHES = ("outputs", "storages", "got", "compiled", "tensors_in", "fusecheck_repro", "len", "sys")


@pytest.mark.parametrize(
    "text",
    [
        *(f"{name} = torch.ones(3)\n" + PLAIN.format(name, "") for name in CLASHES),
        "from operator import *\nlist = None\n" + PLAIN.format(1, ""),
        "def unused(CALLS): return CALLS\n" + PLAIN.format(1, ""),
        "if __name__ == '__main__':\n    1 / 0\nelse:\n    W = 1\n" + PLAIN.format("W", ""),
        PLAIN.format(1, ", device=0"),
        PLAIN.format(1, ', device=f"cuda:{0}"'),
    ],
)
def test_a_script_fails_only_for_the_compilers_fault(text):
    failure = Failure("value", "", output=0, tolerance=0.0)
    source = as_written_repro(text, "import sys\ncompiled = compiler(f)", "cpu", failure)
    exec(source, {"__name__": "__main__", "compiler": lambda f: f})
    with pytest.raises(AssertionError, match="not equal"):
        exec(source, {"__name__": "__main__", "compiler": lambda f: lambda x: (f(x)[0] + 1,)})


def test_a_script_compiles_a_function_that_returns_a_tuple_as_the_check_does():
    def compiler(f):
        compiled = torch.compile(f, backend="eager", fullgraph=True)
        return lambda x: tuple(output.clone() for output in compiled(x))

    text = "def f(x): return {'a': [x + 1, None]}\ndef make_inputs(): return torch.randn(3)\n"
    failure = Failure("value", "", output=0, tolerance=0.0)
    exec(as_written_repro(text, "compiled = compiler(f)", "cpu", failure), {"compiler": compiler})


def test_a_script_finds_modules_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights.py").write_text("W = 2\n")
    text, failure = PLAIN.format("W", ""), Failure("error", "")
    assert "sys.path" not in as_written_repro(f"import math\n{text}", "", "cpu", failure)
    script = tmp_path / "finding" / "repro.py"
    script.parent.mkdir()
    text = f"from __future__ import annotations\nfrom weights import W\n{text}"
    script.write_text(as_written_repro(text, "compiled = f", "cpu", failure))
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr


def test_a_real_compiler_passes():
    user = load_pytorch_case(SORTING, "case.py")
    verdict = check_as_written(user, lambda f: torch.compile(f, backend="eager"), "cpu", True)
    assert (verdict.status, verdict.calls) == ("passed", 2)
    assert verdict.decided_elements == verdict.float_elements > 0


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "complex64"])
@pytest.mark.parametrize(
    ("body", "rounded_otherwise"),
    [
        ("x.sum()", lambda x: x.flip(0).view(40, -1).sum(0, dtype=wider(x)).sum().to(x.dtype)),
        ("x / 3", lambda x: x * (1 / 3)),
        ("(x + 100) - 100", lambda x: x.clone()),
    ],
)
def test_rounding_is_no_finding(body, rounded_otherwise, dtype):
    inputs = f"torch.randn(4000, dtype=torch.{dtype})"
    assert check(body, inputs, lambda f: lambda x: (rounded_otherwise(x),)).status == "passed"


def wider(x):
    return torch.promote_types(x.dtype, torch.float32)


@pytest.mark.parametrize(
    ("body", "note"),
    [
        ("x / 3", ""),
        ("x / 3 + torch.tensor([0, 0, 0, -torch.inf]) / 3", ""),
        ("x.repeat(99, 1), x / 3 + torch.tensor([0, 0, 0, -1e9]) / 3", "Only 25% of output 1"),
        ("x.add_(torch.tensor([0, 0, 0, -1e9])).div_(3) is None", "Only 25% of a written input"),
    ],
)
def test_a_pass_says_so_if_one_huge_element_widened_the_bounds(body, note):
    verdict = check(body, "torch.randn(4, 4)", lambda f: f)
    assert (verdict.status, verdict.reason.partition(" has ")[0]) == ("passed", note)


def test_a_cast_inside_the_function_may_be_skipped():
    verdict = check("x.half().float()", "torch.randn(50)", lambda f: lambda x: (x.clone(),))
    assert verdict.status == "passed"


@pytest.mark.parametrize(
    "body",
    ["x.sort().values * 2", "x.relu()", "x + x.isinf()", "torch.nn.functional.pad(x, (0, 0))"],
)
def test_exact_results_get_no_tolerance(body):
    def one_ulp_off(f):
        return lambda x: (f(x)[0].nextafter(torch.tensor(99.0)),)

    assert check(body, "torch.arange(1.0, 5)", one_ulp_off).failure.wrong == 4


def test_inputs_that_a_case_cannot_hold_are_still_checked():
    inputs = "torch.arange(6, dtype=torch.int16).view(2, 3).T"
    assert check("x + 1", inputs, lambda f: f).status == "passed"
    assert check("x + 1", inputs, lambda f: lambda x: (x + 2,)).failure.kind == "value"
    assert check("x.view(torch.int16) + 1", "torch.ones(2)", lambda f: f).status == "passed"
    assert check("x * 2", "torch.ones(2, requires_grad=True)", lambda f: f).status == "passed"


@pytest.mark.parametrize("body", ["x + torch.rand(3)", "x + 0 * torch.rand(3)", "torch.empty(500)"])
def test_a_function_with_no_single_answer_is_refused(body):
    with pytest.raises(UsageError, match="no single right answer"):
        check(body, "torch.ones(3)", lambda f: f)


@pytest.mark.parametrize("body", ["None", "x.sum().item()", "{x + 1}"])
def test_a_function_with_nothing_to_compare_is_no_pass(body):
    with pytest.raises(Unsupported, match="nothing to compare"):
        check(body, "torch.ones(3)", lambda f: f)
    with pytest.raises(CallRaised):
        check(body, "torch.ones(3)", lambda f: 1 / 0)


@pytest.mark.parametrize("write", ["x.add_(1)", "x.mul_(1)", "x.data.add_(1)", "x.t_()"])
def test_a_write_is_something_to_compare(write):
    assert check(f"{write} is None", "torch.ones(2, 3)", lambda f: f).status == "passed"


@pytest.mark.skipif(not torch.cuda.device_count(), reason="it needs a GPU")
@pytest.mark.parametrize(
    "helper",
    [
        "W = torch.ones(3){}\ndef helper(x): return x + W",
        "helper = torch.nn.Linear(3, 3){}",
        "def helper(x): return x + torch.arange(3){}",
    ],
)
def test_a_tensor_left_on_the_cpu_is_named_as_the_cause(helper):
    def check_on_gpu(move):
        text = f"import torch\n{helper.format(move)}\n" + PLAIN.format("helper(x)", "")
        return check_as_written(load_pytorch_case(text, "case.py"), lambda f: f, "cuda", True)

    with pytest.raises(UsageError, match=r"works on the CPU.* --device cpu"):
        check_on_gpu("")
    assert check_on_gpu(".cuda()").status == "passed"
