"""fusecheck diff and --focus, on a small compiler in a git checkout."""

import json
import shutil
import subprocess
import sys

import pytest

from fusecheck.change.aim import aim_of

COMPILER = """\
def rewrite(outputs):
    if len(outputs) > 1000:
        return ()
    return tuple(map(store, outputs))


def store(output):
    if output.ndim:
        return output
    return output


def compile(function):
    count = 1
    return lambda *inputs: rewrite(function(*inputs))
"""
OPTIONS = ("--backend=toy:compile", "--device=cpu", "--workers=1", "--known=none", "--out=run")
SMALL = ("--programs=4", "--ops=abs,neg", "--dtypes=float32", "--layouts=contiguous", "--seed=0")


@pytest.fixture
def checkout(shell):
    """Gives a function that edits the compiler after its one commit."""
    (file := shell.folder / "toy.py").write_text(COMPILER)
    identity = ("-c", "user.name=fusecheck", "-c", "user.email=fusecheck@example.org")
    for command in (
        ("init", "-b", "main"),
        ("add", "toy.py"),
        (*identity, "commit", "-m", "Start"),
    ):
        subprocess.run(["git", *command], cwd=shell.folder, check=True, capture_output=True)
    return lambda old, new: file.write_text(file.read_text().replace(old, new, 1))


def test_the_hunk_that_breaks_it_is_named_and_the_others_are_accounted_for(
    shell, checkout, case_of, corpus_of
):
    passing = corpus_of(*(case_of("return x.abs()", x=f"torch.ones({s})") for s in ("()", 2)))
    checkout("return ()", "return []")
    checkout("        return output", "        return output + 1  # </pre>")
    checkout("count = 1", "count = 2")
    edited = (shell.folder / "toy.py").read_text()
    shell.environment["GITHUB_STEP_SUMMARY"] = str(shell.folder / "job.md")
    status, output = shell.run("fusecheck", "diff", "main", "--corpus", *passing, *OPTIONS, *SMALL)
    assert status == 1, output
    summary = shell.summary("run")
    blames = {json.dumps(finding["blame"]["change"]) for finding in summary["findings"]}
    assert blames == {'{"file": "toy.py", "line": 9}'}
    assert len({finding["cause"] for finding in summary["findings"]}) == 1
    assert "toy.py:3: never reached" in output
    assert "toy.py:14: reached in" in output
    assert "+        return output + 1" in (shell.folder / "job.md").read_text()
    assert "# &lt;/pre&gt;" in (shell.folder / "run/index.html").read_text()
    assert (shell.folder / "toy.py").read_text() == edited
    assert not (shell.folder / ".hypothesis").exists()


def test_a_change_that_no_program_reaches_is_no_pass(shell, checkout, python_with):
    (old := shell.folder / "old").mkdir()
    (old / "toy.py").write_text(COMPILER)
    checkout("return ()", "return []")
    baseline = f"--baseline=env -C {old} {python_with()}"
    status, output = shell.run("fusecheck", "diff", baseline, *OPTIONS, *SMALL)
    assert status == 2, output
    assert "No program reached the change for toy:compile on cpu: toy.py:3." in output


@pytest.fixture
def diff(cli, checkout, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "toy", raising=False)
    aim_of.cache_clear()
    return lambda *words: cli("diff", *words, *OPTIONS)


def test_bad_input_is_named(diff, checkout, tmp_path):
    def refusal(*words):
        status, output = diff(*words)
        assert status == 2
        aim_of.cache_clear()
        return output

    assert "either a revision" in refusal()
    assert "has no revision 'mian'" in refusal("mian")
    checkout("count = 1", "count = 1  # One.")
    assert "no change to check" in refusal("main")
    assert "has no function stor" in refusal("main", "--focus=toy.py:stor")
    assert "not one Python file" in refusal("main", "--focus=yot.py")
    checkout("count = 1", "count = = 1")
    assert "toy.py does not parse" in refusal("main")
    (tmp_path / "kernel.cpp").touch()
    assert "such as kernel.cpp. Give the other build as --baseline" in refusal("main")
    shutil.rmtree(tmp_path / ".git")
    assert "toy is not installed from a git checkout" in refusal("main")


@pytest.mark.lengthy
def test_the_search_goes_on_without_a_hunk_that_is_blamed(shell, checkout, case_of, corpus_of):
    failing = corpus_of(*(case_of("return x.abs()", x=f"torch.ones({n})") for n in range(2, 9)))
    checkout("        return output", "        return output + 1")
    checkout("count = 1", "count = 2")
    status, output = shell.run("fusecheck", "diff", "main", "--corpus", *failing, *OPTIONS, *SMALL)
    assert status == 1, output
    assert "It passes without the change at toy.py:9." in output
    assert [finding["hits"] for finding in shell.summary("run")["findings"]] == [3]


@pytest.mark.lengthy
def test_it_ends_once_every_hunk_is_blamed(shell, checkout):
    checkout("        return output", "        return output + 1")
    status, output = shell.run("fusecheck", "diff", "main", *OPTIONS, *SMALL[1:], "--programs=300")
    assert status == 1, output
    assert shell.summary("run")["lanes"][0]["programs"] < 30


@pytest.mark.lengthy
def test_a_change_that_cannot_be_observed_and_has_no_effect_is_no_pass(shell, checkout):
    checkout("def rewrite", "LIMIT = 3\n\n\ndef rewrite")
    status, output = shell.run("fusecheck", "diff", "main", *OPTIONS, *SMALL)
    assert status == 2, output
    assert "No generated code showed the change for toy:compile on cpu: toy.py:1." in output


@pytest.mark.lengthy
def test_every_hunk_of_a_blamed_set_is_said_to_cause_a_regression(shell, checkout):
    checkout("map(store, outputs)", "store(each + 1) for each in outputs")
    checkout("rewrite(function(*inputs))", "rewrite([each + 1 for each in function(*inputs)])")
    status, output = shell.run("fusecheck", "diff", "main", *OPTIONS, *SMALL)
    assert status == 1, output
    assert "toy.py:4: causes a regression" in output
    assert "toy.py:15: causes a regression" in output
