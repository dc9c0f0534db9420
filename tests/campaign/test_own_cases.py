"""Campaigns on what the user brings: a strategy, or a corpus."""

from fusecheck import save_case
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.settings import settle
from fusecheck.campaign.shard import run_shard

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
"""


def test_each_test_runs_the_campaign_on_its_own_strategy(shell, case_of):
    save_case(case_of(PAD, x="torch.ones(2, 3)"), shell.folder / "pad.json")
    save_case(case_of("return -x", x="torch.ones(2)"), shell.folder / "neg.json")
    (shell.folder / "test_mine.py").write_text(TESTS)
    options = ("--fuzz-backend", "planted:pad_ignores_its_value", "--fuzz-programs", 6)
    status, output = shell.run("pytest", "-p", "fusecheck.plugin", *options)
    summary = shell.summary("reports/latest")
    assert status == 1
    assert "2 failed, 2 passed" in output
    assert "run takes a Hypothesis strategy of cases, not a function" in output
    assert summary["lanes"][0]["coverage"]["op"] == {"pad": 6, "neg": 1, "sum": 6}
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
            [backend], "cpu", programs=1, shrink=False, out=str(out), gradients=gradients
        )
        ledger = Ledger(settings, print, corpus=[case])
        run_shard(settings, backend, ledger)
        failed.append([record.finding.kind for record in ledger.records(backend)])
    assert failed == [["gradient"], []]
