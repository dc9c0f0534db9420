"""Campaigns that compare gradients, and that draw ops from OpInfo."""

from dataclasses import replace

import pytest
import unruly
from backward_faults import FAULTS
from correct import NUMERICALLY_DIFFERENT

from fusecheck.backends import driver_for, driver_named
from fusecheck.execution.executor import Executor, Target
from fusecheck.execution.judge import judge
from fusecheck.fuzz import sources, tasks
from fusecheck.fuzz.programs import Programs
from fusecheck.ir.case import Storage, Values
from fusecheck.ops import OPS
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.settings import settle
from fusecheck.strategies.campaign import campaign_case
from fusecheck.strategies.choices import Details
from fusecheck.strategies.gradients import with_gradients


def test_correct_compilers_pass_programs_with_gradients():
    cases = (campaign_case(0, index, Vocabulary(gradient_share=1)) for index in range(100))
    tracking = [case for case in cases if case.program.has_gradients]
    assert len(tracking) >= 15
    assert len({case.options.gradient_layout for case in tracking}) >= 3
    assert sum(case.program.nodes[-1].op in ("amax", "amin") for case in tracking) >= 3
    for compiler, case in zip(NUMERICALLY_DIFFERENT * 7, tracking, strict=False):
        assert judge(case, driver_for(compiler), "cpu").status == "passed"


@pytest.mark.parametrize(
    ("backend", "asked", "share"),
    [("aot_eager", None, 0.2), ("aot_eager", False, 0), ("correct:identity", None, 0)],
)
def test_gradients_are_a_share_of_torch_compiles_programs(backend, asked, share):
    assert settle([backend], "cpu", gradients=asked).vocabulary(backend).gradient_share == share


def test_a_wrong_backward_formula_is_a_gradient_finding(campaign, case_of, corpus_of):
    case = case_of("return x.relu() + x", x="torch.tensor([-1.0, 2.0], requires_grad=True)")
    backend = "backward_faults:relu_passes_every_gradient"
    status, summary, _ = campaign(backend, 1, gradients=True, ops=["add"], corpus=corpus_of(case))
    assert status == 1
    assert [(f.kind, f.ops, f.repro_fails) for f in summary.findings] == [
        ("gradient", ("relu",), True)
    ]
    assert "--gradients" in summary.commands[0]


def test_dropping_the_gradient_of_every_tied_element_is_caught(case_of):
    case = case_of("return x.amax((0,))", x="torch.tensor([1.0, 2.0, 2.0], requires_grad=True)")
    verdict = judge(case, driver_for(FAULTS["tied_maxima_get_no_gradient"]), "cpu")
    assert verdict.failure.kind == "gradient"


@pytest.mark.lengthy
def test_the_long_tail_is_set_among_drawn_ops_and_follows_the_seed():
    vocabulary = replace(driver_named("aot_eager").vocabulary(), gradient_share=0)
    # Importing OpInfo changes global settings.
    with Executor(Target("aot_eager", "cpu", 120)) as child:
        cases = [child.ask(sources.seed_case, 0, turn, vocabulary) for turn in range(12)]
        assert child.ask(sources.seed_case, 0, 3, vocabulary) == cases[3]
    estimated = [{OPS[n.op].generic for n in case.program.nodes} for case in cases if case]
    assert estimated.count({True, False}) >= 2
    for case in filter(None, cases):
        assert judge(case, driver_for(NUMERICALLY_DIFFERENT[0]), "cpu").status == "passed"
    assert not vocabulary.restricted(ops=["add"]).long_tail


def test_a_seed_that_eager_does_not_survive_is_counted(campaign, monkeypatch):
    def seed_first(programs, usual=Programs.next):
        draw = usual(programs)
        return replace(draw, source=tasks.SEED) if draw and not draw.number else draw

    monkeypatch.setattr(sources, "seed_case", unruly.die)
    monkeypatch.setattr(Programs, "next", seed_first)
    status, summary, _ = campaign("correct:identity", 1)
    assert (status, summary.lanes[0].coverage["seeds"]) == (0, {"crashed in eager": 1})


def test_a_later_call_that_eager_refuses_gets_no_gradients(case_of):
    case = case_of("return torch.nn.functional.binary_cross_entropy(x, x)", x="torch.rand(3)")
    (call,) = case.calls
    too_large = replace(call, storages=(Storage("float32", 3, Values("whole", low=2)),))
    assert with_gradients(Details(""), case).program.has_gradients
    case = replace(case, calls=(call, too_large))
    assert with_gradients(Details(""), case) == case


def test_rounding_to_decimals_may_multiply_by_a_reciprocal(case_of):
    case = case_of("return x.round(decimals=3)", x="torch.tensor([1.0, 2.0, 3.0, 4.5])")
    for scale, status in ((0.001, "passed"), (0.001001, "failed")):
        driver = driver_for(lambda _, scale=scale: lambda x: ((x * 1000).round() * scale,))
        assert judge(case, driver, "cpu").status == status


def test_a_tensors_gradients_may_be_added_in_any_order(case_of):
    x, y = "torch.linspace(-3.9, 3.9, 4001)", "torch.ones(4001, requires_grad=True)"
    case = case_of("return y, x * y, y + y", x=x, y=y)

    def reordered(x, y):
        twice = y + y
        return y, x * y, twice

    assert judge(case, driver_for(lambda _: reordered), "cpu").status == "passed"


def test_the_repro_of_a_write_by_the_backward_pass_runs_that_pass(case_of, investigated):
    case = case_of("return -x", x="torch.ones(2, requires_grad=True)")
    (finding,) = investigated("planted_gradients:backward_overwrites_its_input", case).findings
    assert (finding.kind, finding.repro_fails) == ("mutation", True)


def test_a_run_that_was_asked_for_gradients_and_compared_none_is_no_pass(campaign):
    status, summary, _ = campaign("correct:identity", 3, gradients=True, dtypes=["int32"])
    assert (status, "no program for correct:identity had any" in summary.problems[0]) == (2, True)
