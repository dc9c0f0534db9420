import errno
import importlib.metadata
import json
import os
import sys
from pathlib import Path

import pytest

from fusecheck.ir.codec import fusecheck_version
from fusecheck.ops import OPS
from fusecheck.settings import SHIPPED, settle

PADDED = """\
import torch

def f(x, y):
    a = (x + y).relu()
    x.mul_(2)
    return torch.nn.functional.pad(a.T, (1, 1), value=3.0).sum(0), y - 1

def make_inputs():
    return [torch.arange(12.0, device="cuda").view(3, 4), torch.ones(4)]
"""
UNTRACEABLE = PADDED.replace("(x + y).relu()", "(x + y).to(torch.uint16).float()")
FAULTY = ("--backend", "planted:pad_ignores_its_value")


def findings(folder):
    return json.loads((folder / "summary.json").read_text())["findings"]


def test_check_shrinks_a_pasted_file_and_replay_follows_it(cli, tmp_path):
    file = tmp_path / "my café case.py"
    file.write_bytes(
        f"It fails:\n\n```python\n{PADDED}```\n".replace("\n", "\r\n").encode("utf-8-sig")
    )
    status, output = cli("check", file, *FAULTY, "--out", "a b")
    (finding,) = findings(tmp_path / "a b")
    assert (status, finding["ops"], finding["status"]) == (1, ["pad"], "new")
    assert f"fusecheck replay 'a b/{finding['path']}'" in output

    assert cli("replay", tmp_path / "a b" / finding["path"])[0] == 1
    assert cli("replay", "a b", "--backend", "correct:identity")[0] == 0
    assert cli("replay", "a b", "--backend", "unruly:declines")[0] == 2
    assert cli("check", file, "--backend", "correct:identity")[0] == 0

    assert (
        cli("check", tmp_path / "a b" / finding["path"] / "case.json", *FAULTY, "--out", "c")[0]
        == 1
    )
    assert cli("report", "a b", "c", "--out", "merged")[0] == 1
    assert [(f["id"], f["hits"]) for f in findings(tmp_path / "merged")] == [(finding["id"], 2)]


def test_a_dtype_that_no_case_holds_is_checked_as_written(cli, tmp_path):
    (tmp_path / "case.py").write_text(UNTRACEABLE)
    status, output = cli("check", "case.py", *FAULTY, "--out", "out")
    (finding,) = findings(tmp_path / "out")
    assert (status, finding["shrunk"], finding["repro_fails"]) == (1, False, True)
    assert "uint16" in finding["notes"][0]
    assert "not shrunk" in output
    assert json.loads((tmp_path / "out/summary.json").read_text())["lanes"][0]["seconds"] > 0
    assert f"fusecheck replay out/{finding['path']}" in output
    status, output = cli("replay", f"out/{finding['path']}")
    assert (status, "Running the code in" in output) == (1, True), output
    status, output = cli("replay", "out", "--backend", "correct:identity")
    assert (status, "NOT CHECKED" in output, "Running" in output) == (2, True, False), output
    repro = tmp_path / "out" / finding["path"] / "repro.py"
    for text, status in (("pass", 0), ("import no_such_module", 2)):
        repro.write_text(text)
        assert cli("replay", "out")[0] == status
    assert cli("check", "case.py", "--backend", "correct:identity")[0] == 0


def test_an_error_found_as_written_can_be_replayed(cli, tmp_path):
    (tmp_path / "case.py").write_text(UNTRACEABLE)
    assert cli("check", "case.py", "--backend", "unruly:raises", "--out", "out")[0] == 1
    assert [finding["kind"] for finding in findings(tmp_path / "out")] == ["error"]
    assert cli("replay", "out")[0] == 1


def test_a_translation_that_passes_does_not_excuse_the_function(cli, tmp_path):
    (tmp_path / "case.py").write_text(PADDED)
    assert cli("check", "case.py", "--backend", "unruly:only_as_written", "--out", "out")[0] == 1
    assert "only your own code fails" in findings(tmp_path / "out")[0]["notes"][0]


def test_a_cuda_finding_does_not_pass_for_want_of_a_gpu(cli, tmp_path):
    (tmp_path / "case.py").write_text(PADDED)
    cli("check", "case.py", *FAULTY, "--out", "out")
    (file,) = tmp_path.glob("out/findings/*/finding.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"device": "cuda"}))
    status, output = cli("replay", "out")
    assert (status, "NOT CHECKED" in output) == (2, True), output
    assert cli("replay", "out", "--device", "cpu")[0] == 1


def test_a_changed_layout_is_shrunk_and_reported(cli, tmp_path):
    (tmp_path / "case.py").write_text(PADDED)
    (tmp_path / "restrides.py").write_text(
        "def compiler(f):\n    return lambda *xs: (f(*xs), xs[0].unsqueeze_(0))[0]\n"
    )
    assert cli("check", "case.py", "--backend", "restrides:compiler", "--out", "out")[0] == 1
    assert {(f["kind"], f["repro_fails"]) for f in findings(tmp_path / "out")} == {
        ("mutation", True)
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run", "--backend", "inductr"), "Did you mean inductor?"),
        (("run", "--backend", "eager"), "cannot be tested itself"),
        (("run", "--backend", "fusecheck:Backend"), "must override compile()"),
        (("run", "--backend", "no_such_module:f"), "cannot import 'no_such_module'"),
        (("run", "--backend", "correct:nothing"), "no attribute 'nothing'"),
        (("run", "--backend", "correct:HALF"), "must be a fusecheck.Backend"),
        (("run", "--backend", "nvfuser"), "only on an NVIDIA GPU"),
        (("run", "--device", "cuda"), "no GPU"),
        (("run", "--programs", "0"), "must be above 0"),
        (("run", "--timeout", "1e10"), "must be at most"),
        (("run", "--programs", "1", "--seconds", "1"), "not both"),
        (("run", "--ops", "add,mull"), "Did you mean mul"),
        (("run", "--known", "absent.toml"), "cannot read absent.toml"),
        (("run", "--out", "taken"), "already holds index.html"),
        (("run", "--out", "taken/index.html/deeper"), "cannot write"),
        (("check", "absent.py"), "cannot read absent.py"),
        (("check", "broken.py"), "line 1"),
        (("replay", "taken"), "holds no case.json"),
        (("report", "taken", "--out", "new"), "no summary.json"),
        (("accept", "taken", "--known", "none"), "cannot add to 'none'"),
        (("accept", "taken", "--known", "shipped"), "cannot add to 'shipped'"),
        (("frobnicate",), "invalid choice"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(cli, tmp_path, arguments, message):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/index.html").write_text("mine")
    (tmp_path / "broken.py").write_text("def f(:\n")
    status, output = cli(*arguments)
    assert (status, message in output, len(output.splitlines())) == (2, True, 1), output
    assert (tmp_path / "taken/index.html").read_text() == "mine"


def test_a_disk_that_fills_up_gets_a_clear_error(cli, tmp_path, monkeypatch):
    real = os.fsync

    def full(handle):
        if list(tmp_path.glob("out/findings/*/case.json")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(handle)

    monkeypatch.setattr(os, "fsync", full)
    (tmp_path / "case.py").write_text(PADDED)
    status, output = cli("check", "case.py", *FAULTY, "--out", "out")
    assert (status, "No space left on device. Free some space" in output) == (2, True)
    assert "Traceback" not in output


def test_doctor_says_what_works_and_how_to_get_the_rest(cli, monkeypatch):
    # AOTInductor's first compile takes half a minute.
    monkeypatch.setattr("fusecheck.commands.doctor.BUILT_IN", ("nvfuser", "inductor"))
    status, output = cli("doctor")
    assert status == 0
    assert "inductor: works on cpu" in output
    assert "torch 2.10.0" in output.partition("nvfuser: not available")[2].splitlines()[0]


@pytest.fixture
def forget_op():
    """Undoes the import of own_ops, as a new process would."""

    def forget():
        OPS.pop("hypot", None)
        sys.modules.pop("own_ops", None)

    yield forget
    forget()


def test_a_finding_with_a_registered_op_is_merged_and_accepted(cli, tmp_path, forget_op):
    (tmp_path / "own_ops.py").write_text(
        "import fusecheck\nfusecheck.register_op('hypot', 'torch.hypot({0}, {1})', ulps=4)\n"
        "def compiler(f):\n    assert 'hypot' not in f.__code__.co_names, 'no hypot'\n"
        "    return f\n"
    )
    own = ("--import", "own_ops")
    _, checked = cli(
        "run",
        "--backend=own_ops:compiler",
        "--ops=hypot",
        "--programs=1",
        "--workers=1",
        *own,
        "--out=out",
    )
    (finding,) = findings(tmp_path / "out")
    assert finding["ops"] == ["hypot"]
    assert finding["signature"]["error"] == "own_ops.py compiler: AssertionError: no hypot"
    forget_op()
    assert "pass --import" in cli("report", "out", "--out", "merged")[1]
    _, merged = cli("report", "out", "--out", "merged", *own)
    pages = [(tmp_path / run / "index.html").read_text() for run in ("out", "merged")]
    for text in (checked, merged, *pages):
        assert f"{finding['path']} --import own_ops" in text
    forget_op()
    assert cli("accept", "merged", *own)[0] == 0

    # The entry is another backend's, so its op is not needed.
    forget_op()
    (tmp_path / "case.py").write_text(PADDED)
    assert cli("check", "case.py", "--backend", "correct:identity")[0] == 0


def test_the_shipped_issues_can_be_named_beside_a_file():
    settings = settle(["correct:identity"], "cpu", known=["mine.toml", "shipped"])
    assert settings.known == (Path("mine.toml"), SHIPPED)


def test_a_known_issue_needs_a_real_device(cli, tmp_path):
    (tmp_path / "known-issues.toml").write_text(
        'format = 1\n[[issue]]\ntitle = "t"\nbackend = "inductor"\nkind = "error"\n'
        'error = "e"\ndevice = "gpu"\n'
    )
    status, output = cli("run", "--backend", "correct:identity")
    assert (status, "names the device 'gpu'" in output) == (2, True), output


def test_the_version_is_printed_and_recorded(shell, campaign):
    version = importlib.metadata.version("fusecheck")
    assert shell.run("fusecheck", "--version") == (0, f"fusecheck {version}\n")
    recorded = campaign("correct:identity", 1)[1].lanes[0].environment
    assert recorded["fusecheck"] == version
    assert {"hypothesis", "PYTHONHASHSEED"} <= recorded.keys()


def test_a_plain_copy_has_an_unknown_version(monkeypatch):
    def missing(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "version", missing)
    assert fusecheck_version() == "unknown"


def test_a_crash_of_eager_while_shrinking_leaves_the_finding_and_a_report(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "fusecheck.triage.minimise.shrink", lambda *_, **__: os.kill(os.getpid(), 9)
    )
    (tmp_path / "case.py").write_text(PADDED)
    status, output = cli("check", "case.py", *FAULTY, "--out", "out")
    assert (status, "ended early" in output) == (1, True), output
    assert [finding["shrunk"] for finding in findings(tmp_path / "out")] == [False]
