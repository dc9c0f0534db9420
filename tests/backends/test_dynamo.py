"""Dynamo's refusals, each from a real program, since their types differ between torch versions."""

import importlib

import pytest
import torch
from torch._functorch.aot_autograd import aot_export_module
from torch.testing._internal.two_tensor import TwoTensor

from fusecheck.backends.dynamo import dynamo_refusal, removed_cut_off_library
from fusecheck.backends.messages import python_error_identity

BASE = torch.ones(8)


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


def refusal(function, *calls, backend="aot_eager"):
    compiled = torch.compile(function, backend=backend, fullgraph=True)
    with pytest.raises(Exception) as raised:  # noqa: PT011
        [compiled(*inputs) for inputs in calls]
    return dynamo_refusal(raised.value)


def write_one_read_other(x, y):
    x.add_(1)
    return y * 2


@pytest.mark.parametrize(
    "function",
    [lambda x: -x if x.sum() > 0 else x, lambda x: -x if x.sum().item() > 0 else x],
    ids=["Unsupported", "UserError"],
)
def test_what_would_break_the_graph_is_a_refusal(function):
    assert torch.equal(torch.compile(function, backend="eager")(BASE), -BASE)
    torch.compiler.reset()
    assert refusal(function, [BASE]).startswith("graph break: ")


def test_the_recompile_limit_is_a_refusal():
    calls = [[torch.ones(2)], [torch.ones(2, 2)]]
    with torch._dynamo.config.patch(recompile_limit=1):
        assert refusal(lambda x: -x, *calls, backend="eager") == "recompile limit"


def test_mutated_aliases_are_refused_beside_a_subclass():
    pair = TwoTensor(torch.ones(8), torch.ones(8))
    assert "subclass" in refusal(write_one_read_other, [pair[:4], pair[2:6]])


def test_mutated_aliases_are_refused_in_an_export():
    def exporting(graph, inputs):
        return aot_export_module(graph, inputs, trace_joint=False)[0]

    assert "export" in refusal(write_one_read_other, [BASE[:4], BASE[2:6]], backend=exporting)


def test_mutated_aliases_of_two_dtypes_are_refused():
    inputs = [BASE[:4], BASE.view(torch.int32)[2:6]]
    assert refusal(write_one_read_other, inputs) == "mixed-dtype aliases"


def test_mutated_aliases_with_dynamic_sizes_are_not_refused():
    base = torch.ones(8)
    compiled = torch.compile(
        write_one_read_other, backend="aot_eager", fullgraph=True, dynamic=True
    )
    assert compiled(base[:4], base[2:6]).tolist() == [4, 4, 2, 2]


def test_a_failure_of_the_backend_or_of_a_fake_tensor_is_no_refusal():
    def failing(graph, inputs):
        raise RuntimeError("Unsupported layout")

    assert refusal(lambda x: -x, [BASE], backend=failing) is None
    assert refusal(lambda x: x + x[:3], [BASE]) is None


def test_errors_of_meta_kernels_are_told_apart_but_not_by_sizes():
    def identity(function, size):
        torch.compiler.reset()
        with pytest.raises(torch._dynamo.exc.TorchRuntimeError) as raised:
            torch.compile(function, backend="eager", fullgraph=True)(torch.ones(2, size))
        return python_error_identity(raised.value)[0]

    first, second = (identity(lambda x: x.view(7), size) for size in (5, 6))
    assert first == second != identity(lambda x: x.expand(3, 3), 5)


def test_only_a_stump_in_inductors_cache_is_removed(tmp_path, monkeypatch):
    importlib.import_module("torch._inductor.codecache")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    for folder in ("cache", "own"):
        (stump := tmp_path / folder / "kernel.so").parent.mkdir()
        stump.touch()
        removed = removed_cut_off_library(f"ImportError: {stump}: file too short")
        assert removed == (not stump.exists()) == (folder == "cache")
