"""Mistakes in using the library, and loading the plugin into another project."""

import pytest

from fusecheck import Backend, assert_matches_eager, strategies
from fusecheck.errors import UsageError


class Forgetful(Backend):
    pass


class Fussy(Backend):
    def __init__(self):
        raise OSError("no licence")


@pytest.mark.parametrize(
    ("backend", "device", "message"),
    [
        (Forgetful, "cpu", "must override compile"),
        (Fussy, "cpu", "OSError: no licence"),
        ("correct:identity", "gpu", "device must be"),
        ("correct:identity", "cuda", "no GPU"),
        ("eager", "cpu", "cannot be tested itself"),
    ],
)
def test_a_bad_backend_or_device_is_no_finding(case_of, monkeypatch, backend, device, message):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    with pytest.raises(UsageError, match=message):
        assert_matches_eager(case_of("return -x", x="torch.ones(2)"), backend, device=device)


def test_a_shape_must_be_a_sequence():
    with pytest.raises(UsageError, match="a shape is a sequence"):
        strategies.layouts(shape=5)


def test_the_type_of_programs_is_exported():
    assert "Program" in strategies.__all__


@pytest.mark.lengthy
def test_the_plugin_shares_a_projects_own_slow_option(shell):
    (shell.folder / "conftest.py").write_text(
        'pytest_plugins = ["fusecheck.plugin"]\n'
        "def pytest_addoption(parser):\n    parser.addoption('--slow', action='store_true')\n"
    )
    (shell.folder / "test_own.py").write_text("def test_own():\n    pass\n")
    status, output = shell.run("pytest", "--slow")
    assert (status, ", slow, " in output) == (0, True), output
