import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusecheck.commands.bisect import first_failing

GOOD = "def compiler(f):\n    return f\n"
CRASHES = "import os\ndef compiler(f):\n    os.abort()\n"
RAISES = "def compiler(f):\n    raise RuntimeError('half-way through a refactor')\n"
DIES_ON_IMPORT = "import os\nos.abort()\n"
CASE = "import torch\ndef f(x):\n    return -x\ndef make_inputs():\n    return [torch.ones(2)]\n"


@given(st.integers(0, 20), st.integers(0, 20), st.sets(st.integers(0, 40), max_size=5))
def test_the_search_finds_the_first_failing_build_that_runs(good, bad, broken):
    answers = [None if i in broken else i >= good for i in range(good + bad)] + [False]
    first = answers.index(True) if True in answers else None
    assert first_failing(len(answers), answers.__getitem__) == first


@pytest.fixture
def finding(cli, tmp_path):
    """A crash of the module `bisected`, which the current folder then no longer has."""
    (tmp_path / "bisected.py").write_text(CRASHES)
    (tmp_path / "case.py").write_text(CASE)
    assert cli("check", "case.py", "--backend", "bisected:compiler", "--out", "out")[0] == 1
    (tmp_path / "bisected.py").unlink()
    return next(tmp_path.glob("out/findings/crash-*"))


def test_bisect_names_the_first_failing_build(cli, tmp_path, finding):
    (tmp_path / "new").mkdir()
    (tmp_path / "new/bisected.py").write_text(CRASHES)
    # Here the script's import fails, which must not count as the defect.
    path = os.pathsep.join(filter(None, ["new", os.environ.get("PYTHONPATH")]))
    broken, bad = f"{sys.executable} -S", shlex.join(["env", f"PYTHONPATH={path}", sys.executable])
    status, output = cli("bisect", finding, "true", broken, bad)
    assert (status, output.splitlines()[-1]) == (0, f"First failing build: {bad}")
    assert "the fault may be older" in output
    assert cli("bisect", finding, "true", broken)[0] == 2
    assert "holds no finding.json" in cli("bisect", "out", "true")[1]


def test_a_repro_of_format_1_is_written_afresh(cli, tmp_path):
    stored = Path(__file__).parents[1] / "formats/1/run/findings/value-19a66607c3"
    assert cli("bisect", stored, f"{sys.executable} -S")[0] == 2


@pytest.mark.lengthy
def test_git_bisect_run_finds_a_planted_crash(shell, finding):
    def git(*arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
        command = ["git", *identity, *map(str, arguments)]
        run = subprocess.run(
            command, cwd=shell.folder, env=shell.environment, capture_output=True, text=True
        )
        return run.stdout

    git("init", "-q")
    for number, text in enumerate((GOOD, DIES_ON_IMPORT, GOOD, CRASHES, CRASHES)):
        (shell.folder / "bisected.py").write_text(f"{text}# {number}\n")
        git("add", "bisected.py")
        git("commit", "-m", f"change {number}")
    git("bisect", "start", "HEAD", "HEAD~4")
    replay = ("fusecheck", "replay", "--git-bisect", finding)
    output = git("bisect", "run", sys.executable, "-m", *replay)
    assert "change 3" in output.rpartition("is the first bad commit")[2], output
    for text in (DIES_ON_IMPORT, RAISES):
        (shell.folder / "bisected.py").write_text(text)
        assert shell.run(*replay)[0] == 125
