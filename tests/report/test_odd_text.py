"""No text from a compiler or a user breaks a file that we write, or loses a finding."""

import json
import os
import tomllib
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fusecheck.backends import driver_for
from fusecheck.eager.user_file import UserFile
from fusecheck.execution.judge import judge
from fusecheck.ir.signature import signature_of
from fusecheck.report.folder import Record, RunFolder, finding_path, read_run
from fusecheck.report.issue import issue_markdown
from fusecheck.report.repro import plain_script, repro_source
from fusecheck.report.repro_as_written import as_written_repro
from fusecheck.triage.accepting import append_entry, entry_for
from fusecheck.triage.known import read_entries

NOT_UTF_8 = os.fsdecode(b"caf\xe9.so")
ODD = [
    *("layout encoding: blocked", "\0", NOT_UTF_8, '"""', "'''", "\\", "```", "</pre>", "{0}"),
    *("\n", "\r", "\x0c", "\x1b[31m", "\x7f", "\x85", "\u2028", "\ufeff", "\ud83d", "\U0001f600"),
]
TEXTS = st.lists(st.sampled_from(ODD) | st.text(st.characters(), max_size=5), max_size=5).map(
    "".join
)
USER = "import torch\ndef f(x): return {}\ndef make_inputs(): return torch.ones(3)\n"


def raising(message, filename):
    namespace = {"message": message}
    exec("def compiler(f): raise RuntimeError(message)", namespace)
    compiler = namespace["compiler"]
    compiler.__code__ = compiler.__code__.replace(co_filename=filename)
    return compiler


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.open = 0
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.open += tag == "pre"

    def handle_endtag(self, tag):
        self.open -= tag == "pre"


@settings(max_examples=40)
@given(message=TEXTS, title=TEXTS, filename=TEXTS)
@example(message="".join(ODD), title="".join(ODD), filename=NOT_UTF_8)
@example(message=ODD[0], title="", filename="")
def test_every_file_parses_and_the_finding_survives(
    sample_case, sample_finding, sample_summary, tmp_path_factory, message, title, filename
):
    driver = driver_for(raising(message, filename.replace("\0", "").replace("\ud83d", "")))
    failure = judge(sample_case, driver, "cpu").failure
    signature = signature_of("a:b", failure)
    finding = replace(
        sample_finding,
        **{"id": signature.id, "path": finding_path(signature.id), "signature": signature},
        **{"kind": "error", "failure": failure, "title": title or "none", "notes": (filename,)},
        environment={"compiler": message},
    )
    how = ("cpu", finding.environment, 9)
    script = driver.compile_script(sample_case.options)
    file = UserFile(USER.format("x"), filename, "cpu")
    compile(as_written_repro(file, failure, script, *how[1:]).encode(), "a.py", "exec")
    record = Record(finding, sample_case, repro_source(sample_case, failure, driver.script, *how))
    run = RunFolder(tmp_path_factory.mktemp("odd"))
    summary = replace(sample_summary, findings=(finding,), commands=(filename,))
    run.save(record)
    run.save_summary(summary)
    run.save_page(summary, [record])
    append_entry(run.path / "known.toml", entry_for(finding, True, "cases"), sample_case)

    folder = run.path / finding.path
    compile((folder / "repro.py").read_bytes(), "repro.py", "exec")
    for file in run.path.rglob("*.json"):
        json.dumps(json.loads(file.read_text("utf-8")), ensure_ascii=False).encode()
    tomllib.loads((run.path / "known.toml").read_text("utf-8"))
    assert Tags((run.path / "index.html").read_text("utf-8")).open == 0
    tokens = MarkdownIt().parse((folder / "issue.md").read_text("utf-8"))
    assert plain_script(record.repro) in [
        token.content for token in tokens if token.type == "fence"
    ]
    (saved,) = read_run(run.path)[1]
    assert (saved.finding.signature, saved.repro) == (signature, record.repro)
    assert read_entries(run.path / "known.toml")[0].signature == signature


@pytest.mark.parametrize(
    "command",
    [("run", "--programs", "2", "--workers", "1"), ("check", os.fsdecode(b"caf\xe9.PY"))],
    ids=["run", "check"],
)
def test_the_commands_report_an_odd_error(shell, tmp_path, command):
    text = "".join(ODD)
    (tmp_path / "odd.py").write_text(f"def compiler(f):\n    raise RuntimeError({text!a})\n")
    source = "# coding: latin-1\n" + USER.format("x.sort()[0]  # é")
    (tmp_path / os.fsdecode(b"caf\xe9.PY")).write_text(source, "latin-1")
    status, output = shell.run("fusecheck", *command, "--backend", "odd:compiler", "--out", "out")
    assert (status, "Traceback" in output) == (1, False), output
    (finding,) = shell.summary("out")["findings"]
    assert (finding["kind"], finding["repro_fails"]) == ("error", True)


@pytest.mark.parametrize(
    ("repro", "notes"), [("x = 1\n" * 12_000, 0), ("x = 1\n", 99)], ids=["repro", "notes"]
)
def test_an_issue_fits_on_github(sample_finding, sample_case, repro, notes):
    finding = replace(sample_finding, notes=("word " * 190,) * notes)
    issue = issue_markdown(finding, sample_case, repro)
    assert len(issue) < 65_536
    assert ("too long for an issue" in issue, "def f(" in issue, "7.0" in issue) == (True,) * 3
