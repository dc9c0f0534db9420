import pytest
import torch

from fusecheck.errors import UsageError
from fusecheck.readers.pytorch.as_written import EagerRun
from fusecheck.readers.pytorch.case import traced_case
from fusecheck.readers.pytorch.devices import OnDevice
from fusecheck.readers.pytorch.module import user_file
from fusecheck.readers.pytorch.text import text_for_device

F = "def f(x): return -x\n"
MAKER = "def make_inputs(): return torch.ones(2)\n"


def load(text):
    return EagerRun(user_file("import torch\n" + text, "case.py", "cpu"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MAKER, "defines no function f"),
        (F, "defines no function make_inputs"),
        (F + "import absent_module\n", "line 3: loading the file raised ModuleNotFoundError"),
        (F + "import absent_module\n", "put its folder on PYTHONPATH"),
        ("class f(torch.nn.ReLU): pass\n" + MAKER, "f is a class"),
        ("async def f(x): return -x\n" + MAKER, "async or a generator"),
        ("def f(x): yield -x\n" + MAKER, "async or a generator"),
        ("g = torch.compile(abs)\n", "calls nothing that it has handed to torch.compile"),
        (F + "raise SystemExit(0)\n", "line 3: loading the file called sys.exit"),
        (F + "def make_inputs(): return 1 / 0\n", r"line 3: make_inputs\(\) raised ZeroDiv"),
        (F + "def make_inputs(n): return n\n", "takes no arguments"),
        (F + "def make_inputs(): pass\n", "returns None"),
        (F + "def make_inputs(): return torch.eye(2).to_sparse()\n", "gives a sparse"),
        ("def f(x): return x.view(3)\n" + MAKER, "line 2: f, run eagerly .* RuntimeError"),
        ("def f(x, y): return x\n" + MAKER, r"returns 1 input, which f\(x, y\) cannot take"),
        (F + MAKER + "CALLS = []\n", "CALLS must list"),
        (F + MAKER + "CALLS = [make_inputs()]\n", "without calling them"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(text, message):
    with pytest.raises(UsageError, match=message) as raised:
        load(text)
    assert "\n" not in str(raised.value)


def test_the_main_block_is_not_run():
    assert len(load(F + MAKER + 'if __name__ == "__main__": raise SystemExit\n').calls) == 1


def test_random_inputs_are_the_same_on_each_load():
    text = F + "def make_inputs(): return [torch.randn(3)]\n"
    assert traced_case(load(text).file) == traced_case(load(text).file)


def test_nested_results_are_flattened_to_their_tensors():
    user = load("def f(x): return {'a': [x + 1, None], 'b': (3, x.max(0))}\n" + MAKER)
    assert [output.tolist() for output in user.results.values()] == [[2, 2], 3, 1, 0]
    assert len(traced_case(user.file).program.outputs) == 3


def test_code_for_a_gpu_runs_and_compiles_without_one():
    user = load(
        "def f(x): return x.cuda(0) + torch.ones(2, device='cuda:0').to(torch.device('cuda'))\n"
        "def make_inputs(): return torch.ones(2, device=f'cuda:{0}')\n"
    )
    compiled = torch.compile(user.sites[0].function, backend="eager", fullgraph=True)
    assert compiled(torch.ones(2)).tolist() == [2, 2]
    assert [node.op for node in traced_case(user.file).program.nodes] == ["full", "add"]


@pytest.mark.parametrize("gpu", ["device=0", "'cuda:0'"])
def test_the_argument_of_cuda_goes_with_it(gpu):
    assert text_for_device(f"x.cuda({gpu}) + 1", "cpu") == "x.cpu() + 1"


def test_redirection_covers_each_way_to_name_the_gpu():
    with OnDevice("cpu"):
        made = [
            torch.ones(1, device="cuda"),
            torch.tensor([1], device=torch.device("cuda", 0)),
            torch.ones(1).cuda(),
            torch.ones(1).to("cuda:0", torch.float16),
        ]
    assert {tensor.device.type for tensor in made} == {"cpu"}


def test_tensors_that_f_makes_follow_its_inputs_to_the_gpu():
    text = "def f(x):\n    return torch.ones(2) + torch.eye(2,\n) + torch.zeros(2, device=x.device)"
    assert text_for_device(text, "cuda") == text.replace("ones(2", 'ones(2, device="cuda"').replace(
        "\n)", '\ndevice="cuda")'
    )


@pytest.mark.parametrize(
    ("result", "given", "line"),
    [
        ("x + 1", "torch.ones(1).expand(2**33)", 3),
        ("x + 1", "torch.ones(2**20, 2**20)", 3),
        ("x.expand(2**33) + 1", "torch.ones(1)", 2),
    ],
)
def test_a_tensor_over_the_limit_is_refused_before_it_is_allocated(result, given, line):
    text = f"import torch\ndef f(x): return {result}\ndef make_inputs(): return {given}\n"
    with pytest.raises(UsageError, match=rf"line {line}: .* over the limit of 4,294,967,296"):
        EagerRun(user_file(text, "case.py", "cpu"))
