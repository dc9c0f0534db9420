"""Choosing among variations by what their previews show."""

import pytest

from fusecheck.backends.base import Preview
from fusecheck.execution.executor import Executor, Target
from fusecheck.execution.jobs import Result
from fusecheck.fuzz import budget, tasks
from fusecheck.fuzz.feedback import Feedback, Program
from fusecheck.fuzz.screening import Screen
from fusecheck.ir.verdict import Verdict
from fusecheck.triage.labels import label_signal


@pytest.fixture(scope="module")
def cases(case_of):
    return {op: case_of(f"return x.{op}()", x="torch.rand(4)") for op in ("neg", "abs", "sin")}


@pytest.fixture
def choose(cases, monkeypatch):
    """The name that one screen chooses, while the corpus holds all that the labels show."""
    monkeypatch.setattr(budget, "SCREENING", 1.0)
    held = frozenset().union(*(label_signal(case, ()) for case in cases.values()))
    shown = {}

    def send(message):
        return message.signal - held if isinstance(message, tasks.Lacking) else None

    screen = Screen(lambda case: shown[case.program.nodes[0].op], send)

    def best(**previews):
        shown.update(previews)
        return screen.best((cases.get(name), name) for name in previews)[1]

    return best


def showing(*signal, kernels=1):
    return Preview(signal=frozenset(signal), kernels=kernels)


def test_the_most_new_signal_for_the_cost_wins_once(choose):
    previews = {"neg": showing(), "abs": showing("a", "b", kernels=9), "sin": showing("c")}
    assert [choose(**previews) for _ in range(3)] == ["sin", "abs", "neg"]


def test_a_scheduler_counts_beside_each_op(choose):
    scheduled = Preview(facts=frozenset({"scheduler:resize"}), kernels=1)
    assert choose(neg=scheduled) == "neg"
    assert choose(neg=scheduled, abs=scheduled) == "abs"


def test_a_new_failure_is_compiled_whatever_the_others_promise(choose):
    previews = {"neg": showing("a", "b"), "abs": Preview(failure="SIGSEGV"), "sin": showing("c")}
    assert [choose(**previews) for _ in range(3)] == ["abs", "neg", "sin"]


def test_a_variation_that_gave_no_program_is_passed_over(choose):
    assert choose(none=None, neg=Preview(failure="x")) == "neg"
    assert choose(none=None, neg=Preview(failure="x")) == "neg"
    assert choose(none=None) == "none"


def test_nothing_is_previewed_once_the_share_of_time_is_spent(cases, monkeypatch):
    monkeypatch.setattr(budget, "SCREENING", -1.0)
    screen = Screen(pytest.fail, pytest.fail)
    assert screen.best((case, name) for name, case in cases.items())[1] == "neg"


def test_a_program_is_kept_for_what_only_its_preview_shows(cases):
    held, kept = label_signal(cases["neg"], ()), []

    def send(message):
        kept.extend([message] * isinstance(message, tasks.Keep))
        return message.signal - held

    preview = Preview(frozenset({"pass:A"}), frozenset({"parameter:B"}))
    feedback = Feedback(Executor(Target("aot_eager", "cpu", 60)), send, False, lambda _: preview)
    feedback.take([Program(cases["neg"], tasks.FRESH, 0)], Result(Verdict("passed")), alone=True)
    assert [each.signal for each in kept] == [{"pass:A", "op:neg pass:A", "parameter:B"}]
