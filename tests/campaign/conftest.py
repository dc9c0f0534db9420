import sys
from pathlib import Path

import pytest

COMPILERS = Path(__file__).parents[1] / "compilers"


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Gives builds:Compiler these faults from now on."""
    monkeypatch.chdir(tmp_path)
    return lambda *faults: (tmp_path / "faults").write_text(" ".join(faults))


@pytest.fixture(scope="session")
def baseline_with():
    """The command for a build of builds:Compiler with these faults."""
    return lambda *faults: f"env FAULTS={','.join(faults)} PYTHONPATH={COMPILERS} {sys.executable}"
