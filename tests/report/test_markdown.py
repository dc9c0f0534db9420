import re
from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fusecheck.ir.finding import Summary
from fusecheck.ir.verdict import Failure, Kind
from fusecheck.ops.source import function_source
from fusecheck.report.issue import issue_markdown
from fusecheck.report.markdown import MAX_LISTED, job_summary
from fusecheck.report.text import printable
from fusecheck.store.verdict import decided

# As in CommonMark: a fence ends at the first that is as long, a span at the first of equal length.
FENCED = re.compile(r"^(`{3,})\w*\n(.*?)\n {0,3}\1`*[ \t]*$", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"(?<![`\\])(`+)(?!`).+?(?<!`)\1(?!`)")
MARKUP = re.compile(r"[<>&*`~\\\[\]$@#]|(?<!\w)_|_(?!\w)|^[-\s]*\d+[.)] |^- ")


def structure(markdown):
    """For each line outside code blocks: its table cells, and the markup outside code spans."""
    lines = FENCED.sub("code", markdown).split("\n")
    cells = [re.split(r"(?<!\\)\|", line) if line.startswith("|") else [line] for line in lines]
    return [[MARKUP.findall(CODE_SPAN.sub("code", cell)) for cell in line] for line in cells]


def test_an_issue_stands_alone(sample_finding, sample_case):
    issue = issue_markdown(sample_finding, sample_case, "fd.execute(inputs)\n")
    assert issue.startswith(f"# nvfuser: {sample_finding.title}\n\nOn cuda, nvfuser returns values")
    for fact in (
        function_source(sample_case.program),
        "| `x` | `float32` | `(2, 3)` | `(4, 1)` | `1` | shares storage with y |",
        "```python\nfd.execute(inputs)\n```",
        "| `[1, 2]` | `9.0` | `0.5` | `0.49 to 0.51` |",
        sample_finding.location,
        "- Call 2 of 2",
        "- GPU: NVIDIA H100",
    ):
        assert fact in issue
    assert "fusecheck" not in issue
    assert sample_finding.path not in issue


def test_the_program_is_not_repeated_when_the_repro_holds_it(sample_finding, sample_case):
    repro = f"import torch\n\n{function_source(sample_case.program)}"
    assert issue_markdown(sample_finding, sample_case, repro).count("def f(") == 1


@pytest.mark.parametrize("kind", get_args(Kind))
def test_every_kind_has_its_words_and_names_the_backend_once(sample_finding, kind):
    finding = replace(sample_finding, kind=kind, failure=Failure(kind, "why"), title="nvfuser: a")
    issue = issue_markdown(finding, None, "f()")
    assert issue.startswith("# nvfuser: a\n\nOn cuda, nvfuser ")
    assert "```text\nwhy\n```" in issue


def test_an_issue_admits_its_doubts(sample_finding):
    failure = replace(sample_finding.failure, race=(3, 10))
    issue = issue_markdown(replace(sample_finding, confirmed=False, failure=failure), None, "f()")
    assert "did not fail again" in issue
    assert "3 of 10 were wrong" in issue


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ('File "/home/me/env/lib/site-packages/torch/_ops.py"', 'File "torch/_ops.py"'),
        ("at /opt/pytorch/nvfuser/csrc/ops/alias.cpp:12", "at csrc/ops/alias.cpp:12"),
        ("error:/tmp/torchinductor_me/ab/kernel.cpp:3", "error:kernel.cpp:3"),
        ("see https://a.example/b/c for i0/4/2", "see https://a.example/b/c for i0/4/2"),
    ],
)
def test_local_paths_are_cut_from_an_error(sample_finding, message, shown):
    finding = replace(sample_finding, kind="error", failure=Failure("error", message))
    assert f"## Error\n\n```text\n{shown}\n```" in issue_markdown(finding, None, "f()")


def test_a_title_cannot_notify_anyone_or_link_an_issue(sample_finding):
    finding = replace(sample_finding, title="ask @me on #12,\nor GH-3 about copy_ in aot_eager")
    title = issue_markdown(finding, None, "f()").partition("\n")[0]
    assert title == "# nvfuser: ask `@me` on `#12`, or `GH-3` about `copy_` in aot_eager"


def test_a_title_keeps_its_plus_signs_plain(sample_finding):
    finding = replace(sample_finding, title="Wrong values from slice + neg_ + clone")
    assert issue_markdown(finding, None, "").startswith(
        "# nvfuser: Wrong values from slice + `neg_` + clone"
    )


def test_a_huge_error_still_fits_an_issue(sample_finding):
    finding = replace(sample_finding, failure=Failure("error", "line\n" * 10**5))
    assert len(issue_markdown(finding, None, "f()")) < 65_536


def test_a_job_summary_leads_with_what_is_new(sample_summary):
    text = job_summary(decided(sample_summary))
    assert text.startswith("## fusecheck: 1 new finding (1,200 programs checked, 300 not judged)\n")
    assert "1 new, 1 known, 1 fixed; seed 17." in text
    assert text.index("Wrong values after") < text.index("<details>") < text.index("lands in a gap")
    assert "<https://tracker.example/issues/7>" in text
    assert "| nvfuser | cuda | 1,200 | 6,000 | 600.0 | 43 | 20.0% |" in text


def test_a_job_summary_of_nothing_is_a_warning():
    assert job_summary(decided(Summary(1, (), ()))).startswith(
        "## fusecheck: Nothing was checked\n\n> [!WARNING]"
    )


def test_a_job_summary_stays_short(sample_summary, sample_finding):
    findings = tuple(replace(sample_finding, cause=f"cause-{n}") for n in range(MAX_LISTED + 7))
    text = job_summary(replace(sample_summary, findings=findings))
    assert text.count(sample_finding.title) == MAX_LISTED
    assert "And 7 more" in text


@seed(0)
@settings(max_examples=150, deadline=None, database=None)
@given(st.data())
def test_any_text_stays_text(summary_saying, sample_case, awkward_text, data):
    def documents(text):
        summary = summary_saying(text)
        return issue_markdown(summary.findings[0], sample_case, text), job_summary(summary)

    text = f"{data.draw(awkward_text)} z"
    issue, job = documents(text)
    assert [structure(issue), structure(job)] == [*map(structure, documents("z"))]
    assert printable(text).strip("\n") in [body for _, body in FENCED.findall(issue)]
    assert not {*b"\x00\x1b\r"} & {*(issue + job).encode()}
