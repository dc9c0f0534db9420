import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusecheck.change.hunks import Source, hunks_between, reverted

FIRST = 'def first(x):\n    """Old words."""\n    if x < 0:\n        return 0\n    return x + 1\n'
SECOND = "class Second:\n    def second(self, x, y=1):\n        return max(x, y)\n"
OLD = f"LIMIT = 3\n\n{FIRST}\n{SECOND}"


def hunks(new, old=OLD):
    return hunks_between(Source("m.py", old), Source("m.py", new), has_probes=True)


@pytest.mark.parametrize(
    "new",
    [
        OLD.replace("return 0", "# Why.\n        return 0  # So."),
        OLD.replace("Old words", "New words"),
        OLD.replace("max(x, y)", "max(\n            x,\n            y,\n        )"),
        f"LIMIT = 3\n\n\n{SECOND}\n{FIRST}",
    ],
)
def test_what_changes_no_meaning_is_no_hunk(new):
    assert hunks(new) == []


def test_a_deleted_guard_is_reached_on_the_baseline():
    (hunk,) = hunks(OLD.replace("    if x < 0:\n        return 0\n", ""))
    assert (hunk.line, hunk.functions, hunk.new_probes) == (5, {"m.py:first"}, set())
    assert hunk.is_reached(here=(), there={"m.py:first 2.1+"})
    assert "-    if x < 0:" in hunk.diff


def test_a_line_behind_a_condition_needs_that_outcome():
    (hunk,) = hunks(OLD.replace("return 0", "return 1"))
    assert not hunk.is_reached({"m.py:first", "m.py:first 2.1-"})
    assert hunk.is_reached({"m.py:first 2.1+"})


def test_a_default_is_reached_with_its_function_and_a_constant_never():
    constant, default = hunks(OLD.replace("y=1", "y=2").replace("= 3", "= 4"))
    assert not constant.functions
    assert default.is_reached({"m.py:Second.second"})


BODIES = st.lists(st.sampled_from(["x += 1", "x *= 2", "x -= 3  # Why.", "# So.", ""]), max_size=8)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(BODIES, BODIES)
def test_taking_out_every_hunk_gives_the_old_meaning(before, after):
    old, new = ("\n    ".join(["def f(x):", *body, "return x\n"]) for body in (before, after))
    assert ast.dump(ast.parse(reverted(old, new, hunks(new, old)))) == ast.dump(ast.parse(old))
