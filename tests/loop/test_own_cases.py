"""Campaigns on what the user brings: a strategy, or a corpus."""

import re

import pytest

from fusecheck import save_case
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


@pytest.mark.lengthy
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


def test_a_corpus_is_run_and_varied(shell, cli, case_of):
    (corpus := shell.folder / "corpus").mkdir()
    save_case(case_of("return x.cumsum(0)", x="torch.ones(5)"), corpus / "scan.JSON")
    (corpus / "pad.py").write_text(
        f"import torch\ndef f(x):\n    {PAD}\ndef make_inputs():\n    return [torch.ones(2, 3)]\n"
    )
    options = ("--backend", "planted:pad_ignores_its_value", "--ops", "neg,add", "--workers", 1)
    status, output = cli("run", *options, "--programs", 10, "--corpus", "corpus")
    summary = shell.summary("reports/latest")
    coverage = summary["lanes"][0]["coverage"]
    assert status == 1, output
    assert coverage["drawn"]["from --corpus"] == 2
    assert coverage["drawn"]["as a variation of --corpus"] > 1
    assert [finding["ops"] for finding in summary["findings"]] == [["pad"]]
    assert "--corpus corpus" in summary["commands"][0]


def test_a_corpus_without_cases_is_refused(cli, tmp_path):
    (tmp_path / "empty").mkdir()
    for name, problem in (("empty", "holds no case"), ("gone.json", "gone.json")):
        status, output = cli("run", "--backend", "aot_eager", "--corpus", name)
        assert (status, problem in output, "Traceback" in output) == (2, True, False)


def test_a_corpus_has_its_gradients_compared_where_the_run_compares_any(
    campaign, case_of, corpus_of
):
    case = case_of("return x.relu()", x="torch.tensor([-1.0, 2.0], requires_grad=True)")
    backend = "backward_faults:relu_passes_every_gradient"
    more = {"ops": ["neg"], "shrink": False, "corpus": corpus_of(case)}
    runs = (campaign(backend, 1, gradients=asked, **more)[1] for asked in (True, False))
    assert [[finding.kind for finding in run.findings] for run in runs] == [["gradient"], []]


@pytest.mark.lengthy
def test_a_declined_strategy_and_an_unused_corpus_fail_beside_a_test_that_passes(
    shell, case_of, corpus_of
):
    (corpus,) = corpus_of(*(case_of(body, x="torch.ones(2)") for body in ("return -x", PAD)))
    (shell.folder / "test_mine.py").write_text(
        "import pytest, fusecheck, hypothesis.strategies as st\n"
        "@pytest.mark.parametrize('name', ['0', '1'])\n"
        "def test_one(campaign_shard, name):\n"
        "    campaign_shard.run(st.just(fusecheck.load_case(f'corpus/{name}.json')))\n"
    )
    options = ("--fuzz-backend=unruly:declines_pad", "--fuzz-programs=1", f"--fuzz-corpus={corpus}")
    status, output = shell.run("pytest", "-p", "fusecheck.plugin", *options)
    declined, unused = shell.summary("reports/latest")["problems"]
    assert (status, "1 failed, 1 passed" in output) == (1, True), output
    assert declined.startswith("Nothing was checked by test_one[unruly:declines_pad-1]")
    assert unused.startswith("2 cases of the corpus had no turn")


def test_a_corpus_that_there_was_no_time_for_is_no_pass(campaign, case_of, corpus_of):
    corpus = corpus_of(*(case_of(f"return x + {n}", x="torch.ones(2)") for n in range(3)))
    status, summary, _ = campaign("correct:identity", None, seconds=0.001, corpus=corpus)
    assert (status, "2 cases of the corpus had no turn" in summary.problems[0]) == (2, True)


def test_a_file_named_case_hides_none_beside_it(case_of, tmp_path):
    cases = [case_of(body, x="torch.ones(2)") for body in ("return -x", PAD)]
    for case, name in zip(cases, ("case.json", "pad.json"), strict=True):
        save_case(case, tmp_path / name)
    assert read_corpus(settle(["correct:identity"], "cpu", corpus=[str(tmp_path)])) == cases
