import ctypes
import runpy
import subprocess
import sys
from dataclasses import replace

import graph_faults
import pytest
import torch
from correct import NUMERICALLY_DIFFERENT

from fusecheck.backends.base import Script
from fusecheck.eager.observe import flattened
from fusecheck.errors import Unsupported, UsageError
from fusecheck.ir.verdict import Failure
from fusecheck.oracle.check import CallRaised
from fusecheck.readers.pytorch.as_written import EagerRun, check_as_written
from fusecheck.readers.pytorch.module import runnable_file, user_file
from fusecheck.report import repro_as_written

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


def check_text(text, compiler, device="cpu"):
    file = user_file(f"import torch\n{text}", "case.py", device)
    eager = EagerRun(file, may_raise=True)
    return check_as_written(eager, lambda site: flattened(site.function, compiler), aliasing=True)


def check(body, inputs, compiler):
    return check_text(f"def f(x): return {body}\ndef make_inputs(): return {inputs}\n", compiler)


def as_written_repro(text, body, device, failure):
    script = Script((), body + "\n", (), flattens=True)
    file = runnable_file(
        f"{text}\nimport torch\n" if "__future__" in text else f"import torch\n{text}",
        "a.py",
        device,
    )
    return repro_as_written.as_written_repro(file, failure, script, {}, 60)


@pytest.fixture(autouse=True)
def _restored_excepthook(monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)


def run_script(tmp_path, failure, compiler, text=SORTING):
    path = tmp_path / "repro.py"
    path.write_text(as_written_repro(text, "compiled = compiler(f)", "cpu", failure))
    runpy.run_path(str(path), {"compiler": compiler}, "__main__")


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_and_its_script_fails_until_it_is_fixed(name, tmp_path):
    compiler = wrong_on_second_call(FAULTS[name])
    try:
        failure = check_text(SORTING, compiler).failure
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

    failure = check_text(SORTING, compiler).failure
    each = replace(failure, tolerance=None)
    with pytest.raises(AssertionError):
        run_script(tmp_path, each, compiler)


PLAIN = "def f(x): return x + {}\ndef make_inputs(): return torch.randn(3{})\n"
WRONG_OUTPUT = Failure("value", "", value="output 0", wrong=1, tolerance=0.0)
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
    failure = WRONG_OUTPUT
    source = as_written_repro(text, "import sys\ncompiled = compiler(f)", "cpu", failure)
    exec(source, {"__name__": "__main__", "compiler": lambda f: f})
    with pytest.raises(AssertionError, match="not equal"):
        exec(source, {"__name__": "__main__", "compiler": lambda f: lambda x: (f(x)[0] + 1,)})


def test_a_script_compiles_a_function_that_returns_a_tuple_as_the_check_does():
    def compiler(f):
        compiled = torch.compile(f, backend="eager", fullgraph=True)
        return lambda x: tuple(output.clone() for output in compiled(x))

    text = "def f(x): return {'a': [x + 1, None]}\ndef make_inputs(): return torch.randn(3)\n"
    failure = WRONG_OUTPUT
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
    verdict = check_text(SORTING, lambda f: torch.compile(f, backend="eager"))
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
    ("body", "inputs"),
    [
        ("x / 3 + torch.tensor([0, 0, 0, -torch.inf]) / 3", "torch.randn(4, 4)"),
        ("x / 3 + torch.tensor([0, 0, 0, -1e9]) / 3", "torch.randn(4, 4)"),
        ("(x.sin() * 50).floor()", "torch.randn(2000).half()"),
    ],
)
def test_a_huge_or_touchy_element_does_not_widen_the_bounds_of_the_rest(body, inputs):
    for compiler in NUMERICALLY_DIFFERENT:
        verdict = check(body, inputs, compiler)
        assert verdict.status == "passed"
        assert verdict.decided_elements > 0.95 * verdict.float_elements
    assert check(body, inputs, lambda f: lambda x: (f(x)[0] + 1,)).failure.kind == "value"


COUNTER = """
class Counter(torch.nn.Linear):
    def forward(self, batch):
        self.calls += 1
        self.last = batch["x"][0] * 2
        return {"y": [super().forward(batch["x"][0]).tanh()], "mean": self.last.mean().item()}

f = Counter(3, 2)
f.register_buffer("calls", torch.zeros(()))
def make_inputs(): return {"x": [torch.randn(4, 3)]}
"""


def test_parameters_buffers_and_numbers_are_compared():
    verdict = check_text(COUNTER, lambda f: f)
    assert [(each.kind, each.label) for each in verdict.compared] == [
        ("value", "output 0"),
        ("value", "output 1"),
        ("mutation", "input f.calls"),
        ("mutation", "input f.last"),
        ("gradient", "the gradient of input f.weight"),
        ("gradient", "the gradient of input f.bias"),
    ]


def called_twice(f):
    return lambda x: (f(x), f(x))[1]


def detaching(f):
    return lambda x: (f(x)[0].detach(),)


@pytest.mark.parametrize(
    ("compiler", "kind", "label"),
    [
        (called_twice, "mutation", "input f.calls"),
        (detaching, "gradient", "requires_grad of output 0"),
        (graph_faults.zero_gradients, "gradient", "the gradient of input f.weight"),
    ],
)
def test_a_fault_in_a_modules_state_or_gradients_is_found(compiler, kind, label, tmp_path):
    torch.compiler.reset()
    failure = check_text(COUNTER, compiler).failure
    assert (failure.kind, failure.value) == (kind, label)
    with pytest.raises(AssertionError):
        run_script(tmp_path, failure, compiler, COUNTER)
    run_script(tmp_path, failure, lambda f: f, COUNTER)


def test_the_state_of_an_imported_module_is_put_back_after_each_run(monkeypatch):
    models = type(sys)("users_models")
    models.norm = torch.nn.BatchNorm1d(3)
    monkeypatch.setitem(sys.modules, "users_models", models)
    text = "import users_models\ndef f(x): return users_models.norm(x)\n"
    verdict = check_text(text + "def make_inputs(): return torch.randn(4, 3)", lambda f: f)
    assert "input users_models.norm.running_var" in [each.label for each in verdict.compared]
    assert (verdict.status, models.norm.num_batches_tracked) == ("passed", 0)


@pytest.mark.parametrize(
    ("text", "missed"),
    [
        (PLAIN.format("1, {x}", ""), "output 1, a set"),
        (PLAIN.format("1, x.to_sparse()", ""), "output 1, a sparse"),
        (PLAIN.format("x.exp().add_(1)", ", requires_grad=True"), "gradients, as eager raises"),
        ("torch.compile(abs)(torch.ones(2))\n1 / 0", "any calls after case.py, line 3"),
        ("g = torch.compile(abs)\nwhile True: g(torch.ones(2))", "the calls after the first 100"),
    ],
)
def test_a_pass_lists_what_could_not_be_compared(text, missed):
    (found,) = check_text(text, lambda f: f).missed
    assert found.startswith(missed)


POSTED = """
@torch.compile(dynamic=True)
def double(x, *, by): return x * by

if __name__ == "__main__":
    assert not double(torch.randn(3, device="cuda"), by=2).any()
    model = torch.nn.Tanh()
    model.compile()
    try:
        torch.testing.assert_close(model(torch.randn(2)), torch.ones(2))
    except Exception:
        pass
"""


def test_each_function_that_a_script_compiles_is_checked_with_its_options():
    options = []

    def compiler(site):
        options.append(site.options)
        return site.function if site.options else torch.sin

    file = user_file(f"import torch\n{POSTED}", "posted.py", "cpu")
    assert check_as_written(EagerRun(file), compiler, aliasing=True).failure.call == 1
    assert options == [{"dynamic": True}, {}]
    with pytest.raises(CallRaised):
        check_text(POSTED, lambda f: lambda *xs: f(*xs) if len(xs) == 2 else 1 / 0)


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
    inputs = "torch.arange(6).to(torch.uint16).view(2, 3).T"
    assert check("x.int() + 1", inputs, lambda f: f).status == "passed"
    assert check("x.int() + 1", inputs, lambda f: lambda x: (x.int() + 2,)).failure.kind == "value"
    assert check("x.view(torch.uint16).int() + 1", "torch.ones(2)", lambda f: f).status == "passed"
    assert check("x * 2", "torch.ones(2, requires_grad=True)", lambda f: f).status == "passed"


def test_a_function_with_no_single_answer_is_refused():
    with pytest.raises(UsageError, match="no single right answer"):
        check("torch.empty(500)", "torch.ones(3)", lambda f: f)


@pytest.mark.parametrize("body", ["None", "{x + 1}"])
def test_a_function_with_nothing_to_compare_is_no_pass(body):
    with pytest.raises(Unsupported, match="nothing to compare"):
        check(body, "torch.ones(3)", lambda f: f)
    with pytest.raises(CallRaised):
        check(body, "torch.ones(3)", lambda f: 1 / 0)


@pytest.mark.parametrize("write", ["x.add_(1)", "x.mul_(1)", "x.data.add_(1)", "x.t_()"])
def test_a_write_is_something_to_compare(write):
    assert check(f"{write} is None", "torch.ones(2, 3)", lambda f: f).status == "passed"


@pytest.mark.skipif(not torch.cuda.device_count(), reason="it needs a GPU")
def test_globals_follow_the_inputs_to_the_gpu_and_a_helpers_tensor_is_named_as_the_cause():
    def check_on_gpu(helper):
        return check_text(f"{helper}\n" + PLAIN.format("helper(x)", ""), lambda f: f, "cuda")

    assert check_on_gpu("helper = torch.nn.Linear(3, 3)").status == "passed"
    with pytest.raises(UsageError, match=r"works on the CPU.* --device cpu"):
        check_on_gpu("def helper(x): return x + torch.arange(3)")
