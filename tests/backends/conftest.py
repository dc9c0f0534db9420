import json

import pytest

from fusecheck import load_case, save_case


@pytest.fixture(scope="session")
def nvfuser():
    """nvfuser_direct, which builds definitions and checks arguments without a GPU."""
    return pytest.importorskip("nvfuser_direct", reason="nvFuser is not installed")


@pytest.fixture(scope="session")
def with_options(tmp_path_factory):
    """A case with the options that a case.json gives by these names."""
    path = tmp_path_factory.mktemp("options") / "case.json"

    def change(case, **options):
        save_case(case, path)
        stored = json.loads(path.read_text())
        path.write_text(json.dumps(stored | {"options": stored.get("options", {}) | options}))
        return load_case(path)

    return change
