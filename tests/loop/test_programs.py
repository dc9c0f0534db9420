from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from fusecheck.campaign.work_queue import GENERATION, WorkQueue
from fusecheck.ir.case import Case, Input, Program, make_node

BUDGET = 4 * GENERATION


def numbered(number, ops):
    """A case whose input's name is that number."""
    nodes = tuple(make_node(f"t{i}", "neg", str(number)) for i in range(ops))
    return Case(Program((Input(str(number), "float32"),), nodes, ()), ())


def followed(parents):
    return [int(parent.program.input_names[0]) for parent in parents.values() if parent]


def served(workers, random, length=lambda number: 1):
    """Each number's parent, when that many workers finish in a random order."""
    queue, parents, running = WorkQueue(1, BUDGET, (), follows=True), {}, []
    while True:
        while len(running) < workers and (assignment := queue.next()):
            parents[assignment.number] = assignment.parent
            assert queue.claim(str(assignment.number))
            running.append(assignment.number)
        if not running:
            return parents
        number = running.pop(random.randrange(len(running)))
        signals = ["usual"] + ["rare"] * (number % 20 == 5)
        queue.settle(number, numbered(number, length(number)), signals)


@settings(max_examples=20)
@given(st.integers(2, 100), st.randoms(use_true_random=True))
def test_rare_signals_are_followed_alike_by_any_number_of_workers(workers, random):
    parents = served(workers, random)
    assert parents == served(1, random)
    assert sorted(parents) == list(range(BUDGET))
    assert len(followed(parents)) == 3 * GENERATION // 4
    assert {number % 20 for number in followed(parents)} == {5}


def test_short_programs_are_followed_in_preference_to_long_ones():
    chosen = followed(served(1, Random(0), lambda number: 3 if number % 40 == 5 else 30))
    assert sum(number % 40 == 5 for number in chosen) > 0.9 * len(chosen)


def test_a_repeat_costs_none_of_the_budget():
    queue = WorkQueue(0, 3, (), follows=False)
    digests = iter("aabac")
    claimed = [queue.claim(next(digests)) for _ in iter(queue.next, None)]
    assert claimed == [True, False, True, False, True]


def test_a_strategy_with_nothing_more_ends_a_run_without_a_budget():
    queue = WorkQueue(0, None, (), follows=False)
    assert sum(queue.claim("same") for _ in iter(queue.next, None)) == 1


def test_the_whole_corpus_comes_first_and_free_and_is_varied_later():
    assert [a.parent for a in iter(WorkQueue(0, 1, "abc", False).next, None)] == [*"abc", None]
    later = list(iter(WorkQueue(0, 40, "abc", False).next, None))[3:]
    assert {a.parent for a in later if a.varied} == {None, *"abc"}
