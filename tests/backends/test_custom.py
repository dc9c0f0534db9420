"""Users' own backends, through assert_matches_eager."""

import functools
import sys
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable

from fusecheck import Backend, Unsupported, UsageError, assert_matches_eager
from fusecheck.backends.custom import CustomDriver
from fusecheck.eager.execute import run_source
from fusecheck.execution.judge import judge
from fusecheck.report.repro import repro_source

DYNAMO = functools.partial(torch.compile, backend="eager")
STATEFUL = """\
from fusecheck import Backend

class Stateful(Backend):
    created = 0

    def __init__(self):
        Stateful.created += 1

    def unavailable(self, device):
        self.device = device

    def compile(self, function):
        return lambda x: (x.to(self.device) + 0,)
"""


@pytest.fixture(scope="module")
def case(case_of):
    return case_of("return -x", x="torch.ones(2)")


def raising(error):
    def compiler(*_):
        raise error

    return compiler


def test_a_dynamo_wrapper_passes_with_disk_caches_off(case):
    from torch._functorch import config as functorch
    from torch._inductor import config as inductor

    with inductor.patch(fx_graph_cache=True), functorch.patch(enable_autograd_cache=True):
        assert_matches_eager(case, DYNAMO)
        assert not inductor.fx_graph_cache
        assert not functorch.enable_autograd_cache


def test_disabled_dynamo_is_no_pass(case, monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    with pytest.raises(Unsupported, match="TORCHDYNAMO_DISABLE"):
        assert_matches_eager(case, lambda f: torch.compile(f))


def test_the_eager_stance_is_no_pass(case):
    with torch.compiler.set_stance("force_eager"), pytest.raises(Unsupported, match="no graph"):
        assert_matches_eager(case, DYNAMO)


@pytest.mark.parametrize("good_compiles", [0, 1])
def test_a_suppressed_error_is_no_pass(case, case_of, good_compiles):
    graphs = []

    def breaks(graph, example_inputs):
        graphs.append(graph)
        assert len(graphs) <= good_compiles
        return graph

    both = replace(case, calls=case.calls + case_of("return -x", x="torch.ones(3, 3)").calls)
    with torch._dynamo.config.patch(suppress_errors=True), pytest.raises(Unsupported):
        assert_matches_eager(both, torch.compile(backend=breaks))


def test_code_hidden_from_dynamo_is_no_wrapper(case):
    assert_matches_eager(case, torch.compiler.disable)


@pytest.mark.parametrize(
    "backend",
    [raising(Unsupported), functools.partial(torch.compile, backend=raising(Unsupported))],
)
def test_a_case_can_be_declined_without_a_reason(case, backend):
    with pytest.raises(Unsupported, match="no reason given"):
        assert_matches_eager(case, backend)


def test_the_compilers_exception_is_chained(case):
    error = ValueError("no")
    with pytest.raises(AssertionError) as raised:
        assert_matches_eager(case, raising(error))
    assert raised.value.__cause__ is error


def test_a_case_that_decides_nothing_is_no_pass(case, case_of):
    empty = replace(case, program=replace(case.program, nodes=(), outputs=()))
    vague = case_of("y = x.sin(); return 1 / (y - y)", x="torch.ones(2)")
    for unchecked, reason in ((empty, "no ops and no outputs"), (vague, "decide none")):
        with pytest.raises(Unsupported, match=reason):
            assert_matches_eager(unchecked, lambda f: f)
    with pytest.raises(Unsatisfiable):
        given(st.just(vague))(lambda case: assert_matches_eager(case, lambda f: f))()


class Duck:
    def compile(self, function):
        return function


class Graphs(Backend):
    def compile(self, graph, example_inputs):
        return graph


class Silent(Backend):
    def compile(self, function):
        pass


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        (lambda f: None, "returned NoneType"),
        (Silent, "returned NoneType"),
        (lambda gm, example_inputs: gm, r"partial\(torch.compile"),
        (Graphs, r"takes \(graph, example_inputs\)"),
        (Duck, "subclass of fusecheck.Backend"),
        (Duck(), "must be a fusecheck.Backend"),
    ],
)
def test_misuse_of_the_protocol_is_no_finding(case, backend, message):
    with pytest.raises(UsageError, match=message):
        assert_matches_eager(case, backend)


def test_a_class_may_stand_for_the_compiled_function(case):
    class Wrapped(torch.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.forward = function

    assert_matches_eager(case, Wrapped)


def test_one_instance_serves_a_process_and_a_repro_makes_its_own(case, tmp_path, monkeypatch):
    (tmp_path / "stateful.py").write_text(STATEFUL)
    monkeypatch.syspath_prepend(tmp_path)
    # As in a child process, where nothing has asked the backend whether it is available.
    driver = CustomDriver.named("stateful:Stateful")
    backend = sys.modules["stateful"].Stateful
    failures = [judge(case, driver, "cpu").failure for _ in range(2)]
    assert [failure.kind for failure in failures] == ["value", "value"]
    with pytest.raises(AssertionError, match="value"):
        assert_matches_eager(case, backend)
    assert backend.created == 1
    with pytest.raises(AssertionError, match="not equal"):
        run_source(repro_source(case, failures[0], driver.script, "cpu", {}, 10), "cpu")
