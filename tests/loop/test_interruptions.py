"""Whatever ends a run, its findings stay and its processes go."""

import os
import signal
import time
import weakref
from functools import partial

import psutil
import pytest

RUN = ("run", "--workers", 1, "--seconds", 200, "--ops", "cat,neg", "--out", "out", "--backend")


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    "ending",
    [
        pytest.param("ctrl-c", marks=pytest.mark.lengthy),
        "kill controller",
        pytest.param("kill worker, then SIGTERM", marks=pytest.mark.lengthy),
    ],
)
def test_findings_survive(shell, cli, ending):
    # A job that a shell started in the background ignores SIGINT, and so would its children.
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    (temporary := shell.folder / "tmp").mkdir()
    shell.environment["TMPDIR"] = str(temporary)
    process = shell.start(
        "fusecheck", *RUN, "unruly:slow_and_wrong", start_new_session=True, preexec_fn=interruptible
    )
    wait_for(lambda: list(shell.folder.glob("out/findings/[!.]*/case.json")))
    controller = psutil.Process(process.pid)
    family = controller.children(recursive=True)
    if ending == "ctrl-c":
        # `timeout` sends it twice.
        process.send_signal(signal.SIGINT)
        os.killpg(process.pid, signal.SIGINT)
    elif ending == "kill controller":
        process.kill()
    else:
        controller.children()[-1].kill()
        wait_for((shell.folder / "out/faults/1").exists)
        process.terminate()
    output, _ = process.communicate(timeout=60)
    wait_for(lambda: all(map(is_gone, family)), 30)
    assert ("Traceback" in output, "Warning" in output) == (False, False), output
    if ending != "kill controller":
        assert (shell.folder / "out/index.html").exists()
        assert [path for path in temporary.iterdir() if "torchinductor" not in path.name] == []

    status, output = cli("report", "out", "--out", "merged")
    assert (status, "incomplete" in output) == (1, True)
    assert (
        shell.summary("merged")["findings"][0]["id"]
        in (shell.folder / "merged/index.html").read_text()
    )


@pytest.mark.lengthy
def test_a_hung_compiler_and_its_children_die_with_the_run(shell):
    marker = shell.folder / "hanging"
    shell.environment["UNRULY_HANG_MARKER"] = str(marker)
    process = shell.start("fusecheck", *RUN, "unruly:hang")
    wait_for(marker.exists)
    family = psutil.Process(process.pid).children(recursive=True)
    assert "sleep" in [member.name() for member in family]
    process.kill()
    process.communicate(timeout=60)
    wait_for(lambda: all(map(is_gone, family)), 30)


@pytest.mark.lengthy
def test_a_signal_while_a_lost_worker_is_replaced_ends_the_run_cleanly(shell):
    # The second worker's process exists by then, but has not been sent its start-up code.
    (shell.folder / "signals_at_restart.py").write_text(
        "import os, signal, execnet.gateway_bootstrap as start\n"
        "started, bootstrap = [], start.bootstrap\n"
        "def signalling(*arguments):\n"
        "    if started:\n"
        "        os.kill(os.getpid(), signal.SIGTERM)\n"
        "    started.append(arguments[1])\n"
        "    return bootstrap(*arguments)\n"
        "start.bootstrap = signalling\n"
    )
    process = shell.start(
        *("pytest", "-p", "fusecheck.plugin", "--pyargs", "fusecheck.campaign_tests", "-n", 1),
        *("--fuzz-backend=unruly:slow_and_wrong", "--fuzz-import=signals_at_restart"),
        *("--fuzz-seconds=200", "--fuzz-out=out"),
    )
    wait_for(lambda: list(shell.folder.glob("out/findings/[!.]*/case.json")))
    psutil.Process(process.pid).children()[0].kill()
    output, _ = process.communicate(timeout=60)
    assert "Traceback" not in output
    assert "incomplete" in output
    assert (shell.folder / "out/index.html").exists()


def test_a_signal_while_a_worker_is_forked_is_not_lost(campaign, monkeypatch):
    def fork(usual=os.fork):
        # As in a hook of fork, Python drops what a finalizer raises.
        weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
        return usual()

    monkeypatch.setattr(os, "fork", fork)
    status, summary, _ = campaign("correct:identity", 1000)
    assert (status, summary.complete) == (2, False)
