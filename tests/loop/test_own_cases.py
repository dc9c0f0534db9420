"""Campaigns on what the user brings: a strategy, or a corpus."""

import re

import pytest
from hypothesis import strategies as st

from fusecheck import save_case
from fusecheck.campaign.drawing import Source
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.shard import run_shard
from fusecheck.check.case_files import read_corpus
from fusecheck.settings import settle

PAD = "return torch.nn.functional.pad(x, (1, 1), value=3.0)"
TESTS = """
from hypothesis import strategies as st

from fusecheck import load_case
from fusecheck.strategies import cases, inputs_for

def test_layouts(campaign_shard):
    campaign_shard.run(inputs_for(load_case("pad.json")))

def test_few(campaign_shard):
    campaign_shard.run(st.just(load_case("neg.json")))

def test_sums(campaign_shard):
    campaign_shard.run(cases(ops=["sum"]))

def test_no_strategy(campaign_shard):
    campaign_shard.run(cases)

def test_nothing(campaign_shard):
    campaign_shard.run(st.nothing())

def test_raising(campaign_shard):
    campaign_shard.run(st.integers().map(lambda number: number / 0))

def test_twice(campaign_shard):
    campaign_shard.run(st.just(load_case("neg.json")))
    campaign_shard.run(st.just(load_case("pad.json")))

def test_last(campaign_shard):
    campaign_shard.run(st.just(load_case("neg.json")))
"""


def test_each_test_runs_the_campaign_on_its_own_strategy(shell, case_of):
    save_case(case_of(PAD, x="torch.ones(2, 3)"), shell.folder / "pad.json")
    save_case(case_of("return -x", x="torch.ones(2)"), shell.folder / "neg.json")
    (shell.folder / "test_mine.py").write_text(TESTS)
    options = ("--fuzz-backend", "planted:pad_ignores_its_value", "--fuzz-programs", 6)
    status, output = shell.run("pytest", "-p", "fusecheck.plugin", *options)
    summary = shell.summary("reports/latest")
    assert status == 1
    assert "5 failed, 3 passed" in output
    nothing, raising = summary["problems"]
    assert nothing.startswith("The strategy of test_nothing[planted:pad_ignores_its_value] gave no")
    assert re.search(r"raised ZeroDivisionError \(.*test_mine.py:\d+\): division by zero", raising)
    assert "this is its second. Parametrize the test" in output
    assert "run takes a Hypothesis strategy of cases, not a function" in output
    assert summary["lanes"][0]["coverage"]["op"] == {"pad": 6, "neg": 3, "sum": 6}
    assert [(f["ops"], f["hits"], f["shrunk"]) for f in summary["findings"]] == [(["pad"], 6, True)]


def test_a_corpus_is_run_and_varied(shell, case_of):
    (corpus := shell.folder / "corpus").mkdir()
    save_case(case_of("return x.cumsum(0)", x="torch.ones(5)"), corpus / "scan.JSON")
    (corpus / "pad.py").write_text(
        f"import torch\ndef f(x):\n    {PAD}\ndef make_inputs():\n    return [torch.ones(2, 3)]\n"
    )
    options = ("--backend", "planted:pad_ignores_its_value", "--ops", "neg,add", "--workers", 1)
    status, output = shell.run("fusecheck", "run", *options, "--programs", 20, "--corpus", "corpus")
    summary = shell.summary("reports/latest")
    coverage = summary["lanes"][0]["coverage"]
    assert status == 1, output
    assert coverage["drawn"]["from the corpus"] == 2
    assert min(coverage["op"]["pad"], coverage["op"]["cumsum"]) > 1
    assert "--corpus corpus" in summary["commands"][0]


def test_a_corpus_without_cases_is_refused(cli, tmp_path):
    (tmp_path / "empty").mkdir()
    for name, problem in (("empty", "holds no case"), ("gone.json", "gone.json")):
        status, output = cli("run", "--backend", "aot_eager", "--corpus", name)
        assert (status, problem in output, "Traceback" in output) == (2, True, False)


def test_a_corpus_has_its_gradients_compared_where_the_run_compares_any(case_of, tmp_path):
    case = case_of("return x.relu()", x="torch.tensor([-1.0, 2.0], requires_grad=True)")
    backend, failed = "backward_faults:relu_passes_every_gradient", []
    for gradients in (True, False):
        out = tmp_path / str(gradients)
        settings = settle(
            [backend],
            "cpu",
            programs=1,
            ops=["neg"],
            shrink=False,
            out=str(out),
            gradients=gradients,
        )
        ledger = Ledger(settings, print, corpus=[case])
        run_shard(settings, backend, ledger)
        failed.append([record.finding.kind for record in ledger.records(backend)])
    assert failed == [["gradient"], []]


def settled(tmp_path, backend="correct:identity", **more):
    return settle([backend], "cpu", known=["none"], out=str(tmp_path / "out"), **more)


def test_a_test_whose_cases_are_all_declined_fails_beside_one_that_passes(case_of, tmp_path):
    settings = settled(tmp_path, "unruly:declines_pad", programs=1)
    ledger, problems = Ledger(settings, print), []
    for turn, body in enumerate(("return -x", PAD)):
        source = Source(st.just(case_of(body, x="torch.ones(2)")), turn, 2, f"test_{turn}")
        problems.append(run_shard(settings, settings.backends[0], ledger, 0, source)[1])
    assert [problem.partition(":")[0] for problem in problems] == [
        "",
        "Nothing was checked by test_1",
    ]
    assert ledger.finish()[0] == 2


@pytest.mark.parametrize("is_own", [True, False])
def test_a_corpus_that_had_no_turn_is_no_pass(case_of, tmp_path, is_own):
    settings = settled(tmp_path, seconds=0.001)
    corpus = [case_of(f"return x + {number}", x="torch.ones(2)") for number in range(3)]
    ledger = Ledger(settings, print, corpus=corpus)
    source = Source(None if is_own else st.just(corpus[0]))
    run_shard(settings, settings.backends[0], ledger, 0, source)
    status, lines = ledger.finish()
    assert (status, f"{3 - is_own} cases of the corpus had no turn" in str(lines)) == (2, True)


def test_a_file_named_case_hides_none_beside_it(case_of, tmp_path):
    cases = [case_of(body, x="torch.ones(2)") for body in ("return -x", PAD)]
    for case, name in zip(cases, ("case.json", "pad.json"), strict=True):
        save_case(case, tmp_path / name)
    assert read_corpus(settled(tmp_path, corpus=[str(tmp_path)])) == cases
