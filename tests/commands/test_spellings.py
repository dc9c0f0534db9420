"""Ordinary ways to type a name, and output whose counts must agree."""

from dataclasses import replace

from fusecheck import save_case
from fusecheck.ir.finding import Totals
from fusecheck.report.terminal import progress_line


def test_names_and_suffixes_may_be_in_any_case(cli, case_of, tmp_path):
    save_case(case_of("return -x", x="torch.ones(2)"), tmp_path / "case.JSON")
    status, output = cli("replay", "case.JSON", "--backend", "AOT_EAGER", "--device", "CPU")
    assert (status, "on aot_eager (cpu): passes" in output) == (0, True), output


def test_replay_says_what_a_known_issue_file_is(cli, tmp_path):
    (tmp_path / "known-issues.toml").write_text("format = 1\n")
    status, output = cli("replay", "known-issues.toml")
    assert (status, "lists known issues" in output) == (2, True)


def test_progress_counts_causes_as_the_verdict_does(investigated, case_of):
    case = case_of("return torch.nn.functional.pad(x, (1, 1), value=3.0)", x="torch.ones(2)")
    (finding,) = investigated("planted:pad_ignores_its_value", case).findings
    forms = [finding, replace(finding, id="value-0")]
    assert "1 new and 0 known" in progress_line(Totals("b", "cpu"), forms)
