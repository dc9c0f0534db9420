from fusecheck.fuzz import tasks
from fusecheck.fuzz.mix import Mix
from fusecheck.fuzz.programs import Programs
from fusecheck.settings import Settings


def programs(budget, given=(), test=tasks.Test()):  # noqa: B008
    settings = Settings(("aot_eager",), "cpu", programs=budget)
    return Programs(settings, "aot_eager", test, given, None, None, Mix(0))


def test_a_repeat_costs_none_of_the_budget():
    queue, digests = programs(3), iter("aabac")
    claimed = [queue.claim(draw.number, next(digests)) for draw in iter(queue.next, None)]
    assert claimed == [True, False, True, False, True]


def test_a_lost_workers_programs_are_replaced():
    queue = programs(2)
    lost, _ = iter(queue.next, None)
    queue.give_up(lost.number)
    assert [draw.number for draw in iter(queue.next, None)] == [2]


def test_a_users_strategy_with_nothing_more_ends_a_run_without_a_budget():
    queue = programs(None, test=tasks.Test(has_strategy=True))
    assert sum(queue.claim(draw.number, "same") for draw in iter(queue.next, None)) == 1
    assert queue.problem() == ""


def test_the_users_cases_come_first_and_free_and_are_varied_later():
    draws = list(iter(programs(1, "abc").next, None))
    assert [draw.parents for draw in draws] == [("a",), ("b",), ("c",), ()]
    later = list(iter(programs(40, "abc").next, None))[3:]
    assert {draw.parents for draw in later} == {(), ("a",), ("b",), ("c",)}
