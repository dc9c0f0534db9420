from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusecheck.ir import damage
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Failure, Kind
from fusecheck.settings import SHIPPED
from fusecheck.triage.features import needed_features
from fusecheck.triage.known import load_known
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
        ("value", damage.NAN_LOST, "op:neg op:sum", "sum loses a NaN"),
        ("value", "", "any:op dtype:half", "any op gives wrong values in half precision"),
        ("timeout", "", "any:reduction size:large", "a reduction hangs on large tensors"),
        ("out-of-memory", "", "op:sum dtype:half", "sum runs out of memory in half precision"),
        ("value", "", "unshrunk:0123", "a program of 2 ops gives wrong values"),
    ],
)
def test_a_title_says_what_does_what_and_when(case_of, kind, pattern, features, expected):
    case = case_of("return (-x).sum(0)", x="torch.ones(2)")
    signature = Signature("x", kind, "", tuple(features.split()))
    assert title(case, Failure(kind, "", pattern=pattern), signature) == f"x: {expected}"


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
    assert title(case, Failure("value", ""), signature) == f"x: {subject} gives wrong values"


@pytest.mark.parametrize(
    ("body", "kind", "features", "expected"),
    [
        ("return -(x + x).flip(0)", "error", "", "flip raises: no"),
        ("return -(x * x)", "error", "", "a pointwise op raises: no"),
        ("return x.t().flip(0).clone()", "error", "", "flip after permute raises: no"),
        ("return x.double().flip(0)", "error", "", "flip raises: no"),
        ("return x.double().flip(0)", "value", "op:flip op:to", "flip after to gives wrong values"),
        ("return (-x).cumsum(0)", "value", "op:neg any:scan", "neg gives wrong values"),
        ("x.neg_(); return x.flip(0)", "error", "", "flip beside an in-place op raises: no"),
        ("return -x.flip(0)", "unsupported", "", "flip is no longer compiled: no"),
    ],
)
def test_a_title_leaves_out_glue_and_stand_ins(case_of, body, kind, features, expected):
    case, failure = case_of(body, x="torch.ones(2, 2)"), Failure(kind, "", error="no")
    assert title(case, failure, Signature("a", kind, "", (*features.split(),))) == f"a: {expected}"


def test_an_error_is_titled_with_what_its_case_needs(case_of):
    case, failure = case_of("return x.flip(0)", x="torch.ones(2).half()"), Failure("error", "")
    assert "flip in half precision raises" in title(case, failure, Signature("a", "error"))


@given(st.sampled_from(get_args(Kind)), st.text())
def test_any_message_gives_a_title_that_fits(kind, error):
    made = title(None, Failure(kind, "", error=error), Signature("x", kind))
    assert len(made.removeprefix("x: ")) <= MAX_TITLE


def test_the_shipped_cases_have_and_get_titles_that_fit():
    for issue in (issue for issue in load_known(SHIPPED) if issue.case):
        entry, features = issue.entry, tuple(needed_features(issue.case, ()))
        failure = Failure(entry.kind, "", error=entry.error)
        made = title(issue.case, failure, Signature("x", entry.kind, entry.error, features))
        assert max(len(entry.title), len(made.removeprefix("x: "))) <= MAX_TITLE
