"""Probes record what runs, and change nothing that a function does."""

import types

from hypothesis import given, settings
from hypothesis import strategies as st

from fusecheck.execution.probes import Reached, lines_by_name, probed

CONDITIONS = st.recursive(
    st.sampled_from(["a", "b", "a > b", "a is None", "0 < a < 3", "any(x for x in (a, b))"]),
    lambda inner: st.tuples(inner, st.sampled_from(["and", "or", "and not"]), inner).map(" ".join),
    max_leaves=4,
)


def blocks(inner):
    forms = (
        "if {c}:\n{0}\nelse:\n{1}",
        "for a in range(b):\n{0}\n  if {c}: break\nelse:\n{1}",
        "while b < 3:\n  b += 1\n  if {c}: continue\n{0}",
        "try:\n{0}\nexcept ZeroDivisionError:\n{1}\nfinally:\n  yield 'end'",
    )

    def block(form, condition, *bodies):
        indented = ("  " + body.replace("\n", "\n  ") for body in bodies)
        return form.format(*indented, c=condition)

    return st.builds(block, st.sampled_from(forms), CONDITIONS, inner, inner)


# The long one makes jumps that need a prefix.
STATEMENTS = st.sampled_from(
    ["yield a", "yield 1 // b", "return", "yield [" + "a + 1, " * 90 + "]"]
)


def twins(text):
    exec(text, namespace := {})
    plain, reached, names = namespace["f"], Reached(), set()
    twin = types.FunctionType(probed(plain.__code__, "m.py", reached, names), namespace)
    return plain, twin, reached, names


def outcome(generator):
    values = []
    try:
        values.extend(generator)
    except ZeroDivisionError as error:
        values.append(error.__traceback__.tb_next.tb_lineno)
    return values


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.recursive(STATEMENTS, blocks, max_leaves=6))
def test_a_probed_function_does_the_same(body):
    plain, twin, reached, names = twins("def f(a, b):\n  yield\n  " + body.replace("\n", "\n  "))
    for a, b in ((0, 0), (0, 2), (1, 0), (2, 1), (4, 4)):
        assert outcome(twin(a, b)) == outcome(plain(a, b))
    assert "m.py:f" in reached <= names


GUARD = "def f(a, b):\n    if a and b:\n        return 1\n    return 2\n"


def test_each_operand_has_both_outcomes_wherever_the_function_lies():
    for text in (GUARD, "\n\nx = 1\n" + GUARD):
        _, twin, reached, names = twins(text)
        twin(True, False)
        assert reached == {"m.py:f", "m.py:f 1.1+", "m.py:f 1.2-"}
        assert names - reached == {"m.py:f 1.1-", "m.py:f 1.2+"}


def test_a_line_is_known_to_have_run_by_the_outcome_before_it():
    lines = lines_by_name(twins(GUARD)[0].__code__, "m.py")
    assert [name for name in lines if 3 in lines[name]] == ["m.py:f 1.2+"]
