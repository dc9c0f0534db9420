import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fusecheck.ir.finding import Summary, Totals
from fusecheck.ops.source import function_source
from fusecheck.report.page import render_page
from fusecheck.report.text import MAX_MESSAGE, printable
from fusecheck.store.verdict import decided


class Page(HTMLParser):
    def __init__(self, summary, case=None, repro="import torch"):
        super().__init__()
        self.tags, self.text = [], ""
        ids = [finding.id for finding in summary.findings]
        cases = dict.fromkeys(ids, case) if case else {}
        self.html = render_page(decided(summary), cases, dict.fromkeys(ids, repro))
        self.feed(self.html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attrs[attribute] for _, attrs in self.tags if attribute in attrs]

    @property
    def structure(self):
        return [(tag, sorted(attrs)) for tag, attrs in self.tags]


def with_findings(summary, *findings):
    return replace(summary, findings=findings)


def test_new_findings_come_first_and_only_they_are_open(sample_summary, sample_case):
    page = Page(sample_summary, sample_case)
    blocks = [attrs for _, attrs in page.tags if attrs.get("class", "").startswith("finding ")]
    assert [(attrs["class"], "open" in attrs) for attrs in blocks] == [
        ("finding new red", True),
        ("finding known", False),
    ]
    assert "1 new finding" in page.text
    assert "An empty reduction asserts" in page.text


def test_a_finding_says_all_that_is_needed_to_act(sample_summary, sample_finding, sample_case):
    page = Page(with_findings(sample_summary, sample_finding), sample_case)
    for fact in (
        function_source(sample_case.program),
        sample_finding.failure.message,
        sample_finding.location,
        "(4, 1)",
        "shares storage with y",
        "= 2.5",
        "Call 2 of 2",
        "Options: symbolic_sizes=True\n",
        "0.49 to 0.51",
        "layout:gapped",
        "fusecheck replay findings/value-0123456789",
    ):
        assert fact in page.text
    assert "3.0 to 3.0" not in page.text
    assert "badge caveat" not in page.values("class")
    for name in ("repro.py", "issue.md", "case.json"):
        assert f"./{sample_finding.path}/{name}" in page.values("href")


def test_every_link_within_the_page_has_one_target(sample_summary, sample_case):
    page = Page(sample_summary, sample_case)
    anchors = [link[1:] for link in page.values("href") if link.startswith("#")]
    assert [page.values("id").count(anchor) for anchor in anchors] == [1, 1, 1]


@pytest.mark.parametrize(
    ("change", "badge"),
    [
        ({"confirmed": False}, "unconfirmed"),
        ({"confirmed": None}, "not yet confirmed"),
        ({"shrunk": False}, "not shrunk"),
        ({"repro_fails": False}, "repro passes"),
    ],
)
def test_a_doubt_is_a_badge_in_the_index_and_on_the_finding(
    sample_summary, sample_finding, change, badge
):
    page = Page(with_findings(sample_summary, replace(sample_finding, **change)))
    assert page.html.count(f">{badge}</span>") == 2


def test_a_finding_without_a_case_shows_its_repro(sample_summary, sample_finding):
    page = Page(with_findings(sample_summary, sample_finding), repro="def user_function(): ...")
    assert "def user_function(): ..." in page.text
    assert ("details", {"class": "repro", "open": None}) in page.tags
    assert "picture" not in page.values("class")


def test_a_case_without_the_failing_call_is_left_out(sample_summary, sample_finding, sample_case):
    edited = replace(sample_case, calls=sample_case.calls[:1])
    page = Page(with_findings(sample_summary, sample_finding), edited)
    assert sample_finding.failure.message in page.text
    assert "picture" not in page.values("class")


@pytest.mark.parametrize(
    ("summary", "outcome", "warnings"),
    [
        (Summary(1, (Totals("a", "cpu", 5),), ()), "Nothing new", 0),
        (Summary(None, (), ()), "Nothing was checked", 1),
        (Summary(1, (Totals("a", "cpu", unsupported=9),), ()), "Nothing was checked", 1),
        (Summary(1, (Totals("a", "cpu", 5), Totals("b", "cpu")), ()), "Inconclusive run", 1),
        (Summary(1, (Totals("a", "cpu", 5, faults=1),), ()), "Inconclusive run", 1),
        (Summary(1, (Totals("a", "cpu", 5),), (), complete=False), "Inconclusive run", 1),
    ],
)
def test_only_a_whole_run_that_checked_something_looks_like_a_pass(summary, outcome, warnings):
    page = Page(summary)
    assert re.search(rf">{outcome}( \(\d+ programs checked.*\))?</h1>", page.html)
    assert page.values("role").count("alert") == warnings
    assert ("good" in page.values("class")) == (not warnings)


def test_rates_follow_from_the_lane_s_totals(sample_summary):
    html = Page(sample_summary).html
    for rate in ("1,200", "600.0", "5.0", "20.0%", "98.7%"):
        assert f'"number">{rate}' in html


@pytest.mark.parametrize(
    ("address", "linked"),
    [("https://a.example/1?b=2&c", True), ("javascript:alert(1)", False), ("//a.example", False)],
)
def test_only_a_web_address_becomes_a_link(sample_summary, sample_finding, address, linked):
    page = Page(with_findings(sample_summary, replace(sample_finding, upstream=address)))
    assert address in page.text
    assert (address in page.values("href")) == linked


def test_a_huge_message_keeps_both_ends(sample_summary, sample_finding):
    failure = replace(sample_finding.failure, message="first" + "." * 10**6 + "last")
    page = Page(with_findings(sample_summary, replace(sample_finding, failure=failure)))
    assert "first..." in page.text
    assert "...last" in page.text
    assert page.text.count(".") < 2 * MAX_MESSAGE


def test_each_further_finding_adds_the_same_few_bytes(sample_summary, sample_finding, sample_case):
    findings = [replace(sample_finding, cause=f"cause-{n}") for n in range(9)]
    two, three, nine = (
        len(Page(with_findings(sample_summary, *findings[:count]), sample_case).html)
        for count in (2, 3, 9)
    )
    assert nine - two == 7 * (three - two) < 7 * 12_000


def test_what_cannot_be_shown_is_spelt_out():
    assert printable("\x1b[1;31mé\x1b[0m\r\n\t\x00\ud800\u202e") == "é\n\t\\x00\\ud800\\u202e"


@seed(0)
@settings(max_examples=40, deadline=None, database=None)
@given(st.data())
def test_any_text_stays_text(summary_saying, sample_case, awkward_text, data):
    text = f"a{data.draw(awkward_text)}z"
    page = Page(summary_saying(text), sample_case, text)
    assert page.structure == Page(summary_saying("az"), sample_case).structure
    assert printable(text) in page.text
    assert all(link.startswith(("#", "./", "data:,")) for link in page.values("href"))
    assert not {*b"\x00\x1b\r"} & {*page.html.encode()}


def test_reports_are_rendered_without_torch():
    script = "import sys, fusecheck.report.markdown; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_aten_ops_that_never_reached_the_compiler_are_listed_apart():
    coverage = {"op": {"add": 1}, "aten": {"mm": 2, "add": 1}}
    reachable = ("op:add", "op:sum", "aten:mm", "aten:erf", "aten:<b>")
    lane = Totals("inductor", "cpu", programs=2, coverage=coverage, reachable=reachable)
    text = Page(Summary(0, (lane,), ())).text
    assert "never reached (1)op sum" in text
    assert "reached the compiler (2)their namesadd, mm" in text
    assert "never did (2)their nameserf, <b>" in text
