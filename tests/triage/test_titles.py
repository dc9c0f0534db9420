import pytest

from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Failure
from fusecheck.triage.titles import title


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        ("a.cpp f: Expected !x . No id was found for this set", ": No id was found for this set"),
        ("a.cpp f: Expected !x .", "a.cpp f: Expected !x"),
        ("a.cpp f: " + "word " * 21 + "stu", "word word ..."),
        ("lost", ": lost"),
    ],
)
def test_an_error_is_titled_by_its_sentence(error, ending):
    failure = Failure("error", "", error=error)
    assert title(None, failure, Signature("x", "error", error)).endswith(ending)
