from hypothesis import given, settings
from hypothesis import strategies as st

from fusecheck.campaign.work_queue import GENERATION, WorkQueue

BUDGET = 4 * GENERATION


def served(workers, random):
    """Each number's parent, when that many workers finish in a random order. Cases are numbers."""
    queue, parents, running = WorkQueue(1, BUDGET, (), follows=True), {}, []
    while True:
        while len(running) < workers and (assignment := queue.next()):
            parents[assignment.number] = assignment.parent
            assert queue.claim(str(assignment.number))
            running.append(assignment.number)
        if not running:
            return parents
        number = running.pop(random.randrange(len(running)))
        queue.settle(number, f"case {number}", ["usual"] + ["rare"] * (number % 40 == 5))


@settings(max_examples=20)
@given(st.integers(2, 100), st.randoms(use_true_random=True))
def test_rare_signals_are_followed_alike_by_any_number_of_workers(workers, random):
    parents = served(workers, random)
    assert parents == served(1, random)
    assert sorted(parents) == list(range(BUDGET))
    followed = [int(parent.split()[1]) for parent in parents.values() if parent]
    assert len(followed) == 3 * GENERATION // 4
    assert {number % 40 for number in followed} == {5}


def test_a_repeat_costs_none_of_the_budget():
    queue = WorkQueue(0, 3, (), follows=False)
    digests = iter("aabac")
    claimed = [queue.claim(next(digests)) for _ in iter(queue.next, None)]
    assert claimed == [True, False, True, False, True]


def test_a_strategy_with_nothing_more_ends_a_run_without_a_budget():
    queue = WorkQueue(0, None, (), follows=False)
    assert sum(queue.claim("same") for _ in iter(queue.next, None)) == 1


def test_the_whole_corpus_comes_first_and_is_varied_later():
    assert [a.parent for a in iter(WorkQueue(0, 1, "abc", False).next, None)] == list("abc")
    later = list(iter(WorkQueue(0, 40, "abc", False).next, None))[3:]
    assert {a.parent for a in later if a.varied} == {None, *"abc"}
