import ast
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusecheck.ir.finding import Finding
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Failure
from fusecheck.report import export
from fusecheck.report.folder import Record

SIGNATURE = Signature("x", "value")
FINDING = Finding(
    SIGNATURE.id, "x", "value", "new", 1, (), "", "", "cpu", SIGNATURE, Failure("value", "")
)


@pytest.mark.lengthy
def test_an_exported_test_fails_until_the_defect_is_fixed(campaign, cli, shell, tmp_path):
    out = campaign("planted:cat_reverses_its_parts", 4, ops=["cat"])[2]
    assert cli("export", out, "--out", "test_found.py") == (0, "1 test written to test_found.py\n")
    file = tmp_path / "test_found.py"
    assert "fusecheck" not in file.read_text()
    assert cli("export", out, "--out", file)[0] == 2
    fixed = file.read_text().replace("planted.cat_reverses_its_parts(f)", "f")
    (tmp_path / "test_fixed.py").write_text(fixed)
    status, output = shell.run("pytest", "-q", "-p", "no:cacheprovider")
    assert (status, "1 failed, 1 passed" in output) == (1, True), output
    assert "test_found.py::test_cat_" in output


@given(st.text() | st.text("'\"\\\n\r\x00a"), st.text() | st.text("'\"\\\n a"))
def test_any_script_and_title_stay_text(script, title):
    source = export.tests_source([Record(replace(FINDING, title=title), None, script)])
    test = ast.parse(source.encode()).body[-1]
    assert test.name.startswith("test_")
    assert [len(test.body), test.body[1].value.args[1].value] == [2, script]
