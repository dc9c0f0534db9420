import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusecheck.ir import damage
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Failure
from fusecheck.triage.features import needed_features
from fusecheck.triage.known import SHIPPED, load_known
from fusecheck.triage.titles import MAX_TITLE, title


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        ("a.cpp f: Expected !x . No id was found for this set", ": No id was found for this set"),
        ("a.cpp f: Expected !x .", "raises in f"),
        ("a.py f: LoweringException: KeyError: no such buffer here", "raises: no such buffer here"),
        ("a.py f: KeyError: N", "raises in f: KeyError: N"),
        ("a.cpp f: " + "word " * 21 + "stu", "word word ..."),
        ("lost", ": lost"),
    ],
)
def test_an_error_is_titled_by_its_sentence(error, ending):
    failure = Failure("error", "", error=error)
    assert title(None, failure, Signature("x", "error", error)).endswith(ending)


@pytest.mark.parametrize(
    ("kind", "pattern", "features", "expected"),
    [
        ("shape", damage.AXIS_COLLAPSED, "op:sum layout:expanded", "sum drops an expanded axis"),
        ("value", damage.NAN_LOST, "op:neg op:sum", "sum after neg loses a NaN"),
        ("value", "", "any:op dtype:half", "any op gives wrong values in half precision"),
        ("timeout", "", "any:reduction size:large", "a reduction hangs on large tensors"),
    ],
)
def test_a_title_says_what_does_what_and_when(case_of, kind, pattern, features, expected):
    case = case_of("return (-x).sum(0)", x="torch.ones(2)")
    signature = Signature("x", kind, "", tuple(features.split()))
    assert title(case, Failure(kind, "", pattern=pattern), signature) == expected


@pytest.mark.parametrize(
    ("body", "feature", "subject"),
    [
        ("return x.tril()", "op:triu", "tril"),
        ("return x.argmin(0)", "op:argmax", "argmin"),
        ("x[:1] = 2 * x[1:]; return x", "op:slice_scatter", "slice_scatter"),
    ],
)
def test_a_title_names_the_op_that_the_case_calls(case_of, body, feature, subject):
    case, signature = case_of(body, x="torch.ones(2, 2)"), Signature("x", "value", "", (feature,))
    assert title(case, Failure("value", ""), signature) == f"{subject} gives wrong values"


@given(st.sampled_from(["error", "crash"]), st.text())
def test_any_message_gives_a_title_that_fits(kind, error):
    assert len(title(None, Failure(kind, "", error=error), Signature("x", kind))) <= MAX_TITLE


def test_the_shipped_cases_have_and_get_titles_that_fit():
    for issue in (issue for issue in load_known(SHIPPED) if issue.case):
        entry, features = issue.entry, tuple(needed_features(issue.case, ()))
        failure = Failure(entry.kind, "", error=entry.error)
        made = title(issue.case, failure, Signature("x", entry.kind, entry.error, features))
        assert max(len(entry.title), len(made)) <= MAX_TITLE
