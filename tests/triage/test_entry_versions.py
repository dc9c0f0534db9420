import pytest

from fusecheck.triage.known import Entry


@pytest.mark.parametrize(
    ("version", "counts"),
    [("2.9.1+cpu", False), ("2.16.0a0+git1", True), ("2.17.0", True), ("main", True), ("", True)],
)
def test_a_pass_before_the_defect_came_is_no_fix(version, counts):
    entry = Entry("A title", "inductor", "value", versions=("2.16",))
    assert entry.is_comparable_with("cpu", {"inductor": version}) == counts
