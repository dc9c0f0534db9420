"""`fusecheck kernel` and assert_kernel_matches, as users meet them."""

import ctypes
import json
from pathlib import Path

import numpy
import pytest
import torch

from fusecheck import Unsupported, UsageError, assert_kernel_matches
from fusecheck.check.kernel.judge import Judge
from fusecheck.check.kernel.runner import Here

HEAD = "import ctypes, torch\ndef reference(x): return x * 2\n"
INPUTS = "def make_inputs(): return torch.randn(4, 8, device='cuda')\n"
KERNELBENCH = """\
import torch

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, 4)

    def forward(self, x):
        return self.linear(x).relu()

class ModelNew(Model):
    def forward(self, x):
        return (x @ self.linear.weight.T + self.linear.bias).clamp(min=0)

def get_inputs(): return [torch.rand(6, 8)]
def get_init_inputs(): return [8]
"""


@pytest.fixture
def check(cli):
    def run(text, *options):
        Path("my.py").write_text(text)
        return cli("kernel", "my.py", "--out", "run", "--inputs", 40, *options)

    return run


def findings():
    return json.loads(Path("run/summary.json").read_text())["findings"]


def test_refusals_are_listed_and_are_no_findings(check):
    status, output = check(
        f"{HEAD}{INPUTS}def kernel(x): return x.view(-1).add(x.view(-1)).view(x.shape)"
    )
    assert status == 0, output
    assert "refused    " in output
    assert "view size is not compatible" in output
    assert not findings()
    page = Path("run/index.html").read_text()
    assert "40 inputs checked" in page
    assert "programs" not in page


def test_keywords_and_numpy_inputs_reach_the_repro(check):
    Path("sibling.py").write_text("def scaled(x, by): return x.abs() * by\n")
    status, output = check(
        "\ufeffimport numpy, torch\r\nfrom sibling import scaled as kernel\r\n"
        "def reference(**given): return given['x'] * given['by']\r\n"
        "def make_inputs(): return {'by': numpy.random.rand(), 'x': torch.tensor([-1])}\r\n"
    )
    assert status == 1, output
    assert f"expected {-numpy.random.RandomState(0).rand():.4f}" in output
    assert [(f["title"], f["repro_fails"]) for f in findings()] == [("Wrong on the example", True)]


def test_a_finding_has_a_repro_that_needs_no_fusecheck(check, cli):
    wrong = "x.new_empty(0).set_(x.untyped_storage(), 0, x.shape, x.stride())"
    status, output = check(f"{HEAD}{INPUTS}def kernel(x): return {wrong} * 2")
    (finding,) = findings()
    assert status == 1, output
    assert finding["title"] == "Wrong when x is offset"
    assert finding["repro_fails"]
    repro = Path("run", finding["path"], "repro.py")
    assert "import fusecheck" not in repro.read_text()
    assert "from fusecheck" not in repro.read_text()
    assert cli("replay", "run")[0] == 1
    repro.write_text(repro.read_text().replace(wrong, "x"))
    assert cli("replay", "run")[0] == 0


def test_the_run_goes_on_after_a_crash_and_a_hang(check):
    kernel = """
def kernel(x):
    if x.storage_offset(): ctypes.string_at(0)
    while not len(x): pass
    return x + x if x.shape[1] != 9 else x
"""
    status, output = check(HEAD + INPUTS + kernel, "--timeout", 0.7)
    assert status == 1, output
    assert {f["title"] for f in findings() if f["repro_fails"]} == {
        "Crashes when x is offset",
        "Hangs when x.shape[0] = 0",
        "Wrong when x.shape[1] = 9",
    }


@pytest.mark.lengthy
def test_a_stale_cache_is_reproduced_with_the_call_that_filled_it(check):
    kernel = "def kernel(x, cache={}): return cache.setdefault(x.shape, x + x).clone()"
    status, output = check(HEAD + INPUTS + kernel)
    assert status == 1, output
    assert [(f["title"], f["repro_fails"]) for f in findings()] == [
        ("Wrong after a call with other values", True)
    ]


def test_kernelbench_files_are_read(check):
    status, output = check(KERNELBENCH)
    assert status == 0, output
    assert "fixed by the reference: x.shape[1]" in output


def test_a_kernel_that_ignores_a_new_norms_weights_is_wrong(check):
    text = KERNELBENCH.replace("Linear(width, 4)", "LayerNorm(width)")
    ignoring = "torch.nn.functional.layer_norm(x, [8])"
    status, output = check(text.replace("(x @ self.linear.weight.T + self.linear.bias)", ignoring))
    assert status == 1, output
    assert [each["repro_fails"] for each in findings()] == [True]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (HEAD + INPUTS, "defines no kernel."),
        (f"{HEAD}{INPUTS}kernel = reference", "is the reference itself"),
        (f"{HEAD}{INPUTS}def kernel(x, y): pass", "kernel cannot take the example"),
        (f"{HEAD}{INPUTS}kernel = abs\ndef reference(x): return x @ x", "line 5: the reference"),
        (f"{HEAD}{INPUTS}kernel = abs\nreference = torch.rand_like", "draws random numbers"),
        (f"{HEAD}{INPUTS}kernel = abs\ndef reference(x): pass", "nothing to compare"),
        (f"{HEAD}{INPUTS}kernel = abs\nPINNED = {{'y': [0]}}", "The inputs are x [4, 8]"),
        (f"{HEAD}{INPUTS}kernel = abs\nDTYPES = ['half16']", "half16"),
        (f"{HEAD}{INPUTS}kernel = abs\ndef precondition(x): return False", "does not meet"),
    ],
)
def test_a_bad_file_gets_a_clear_error(check, text, said):
    status, output = check(text)
    assert status == 2
    assert said in output
    assert "Traceback" not in output
    assert not Path("run").exists()


def test_a_closure_is_checked_and_its_inputs_are_left_alone():
    x, step = torch.arange(6.0), 0.5

    def kernel(x):
        x += step

    assert_kernel_matches(kernel, lambda x: x.add_(step), x, max_inputs=40)
    assert x.tolist() == [0, 1, 2, 3, 4, 5]
    with pytest.raises(Unsupported, match="basic inputs untried"):
        assert_kernel_matches(kernel, lambda x: x.add_(step), x, max_inputs=2)
    with pytest.raises(UsageError, match="holds no tensor"):
        assert_kernel_matches(kernel, lambda x: x, 3)


@pytest.mark.skipif(torch.cuda.device_count(), reason="beside a GPU it runs in this process")
def test_a_crash_is_a_failed_assertion():
    def kernel(x):
        return x + x if x.is_contiguous() else ctypes.string_at(0)

    with pytest.raises(
        AssertionError, match=r"Crashes when x is strided\n  x: float32\[2\], strides \[2\]"
    ):
        assert_kernel_matches(kernel, lambda x: 2 * x, torch.randn(4), max_inputs=20)


@pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")
def test_tensors_on_a_gpu_are_checked_there():
    x, rows = torch.randn(4, 8, device="cuda", requires_grad=True), torch.tensor([0, 3, 3]).cuda()

    def kernel(x, rows):
        assert x.is_cuda
        return x.index_select(0, rows)

    assert_kernel_matches(kernel, lambda x, rows: x[rows], x, rows, max_inputs=60)
    with pytest.raises(AssertionError, match="Wrong on the example"):
        assert_kernel_matches(kernel, lambda x, rows: x[rows.flip(0)], x, rows, max_inputs=5)


def test_a_lost_device_ends_the_check_with_its_finding(monkeypatch):
    """Beside a GPU the kernel runs in this process, which cannot be started again."""
    monkeypatch.setattr("fusecheck.check.kernel.assertion.Forked", Here)
    monkeypatch.setattr(Judge, "_is_device_lost", lambda judge: True)
    with pytest.raises(AssertionError, match=r"1 finding.*\nCrashes when x is transposed"):
        assert_kernel_matches(
            lambda x: x.view(-1).view(x.shape) + x, lambda x: 2 * x, torch.ones(2, 3)
        )
