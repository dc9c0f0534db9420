from dataclasses import replace

from corpus_pool import WRITTEN, Candidate, Pool, programs_of, shipped
from hypothesis import given
from hypothesis import strategies as st

from fusecheck.execution.executor import PROBE

RANKS = st.tuples(st.booleans(), st.integers(1, 5), st.integers(-3, 0))
SIGNALS = st.sets(st.sampled_from("abcdefgh"), min_size=1).map(tuple)


@given(st.lists(st.builds(Candidate, st.just(PROBE), RANKS, SIGNALS), min_size=1), st.data())
def test_a_cover_reveals_all_that_the_programs_that_pass_do(candidates, data):
    pool = Pool()
    for each in candidates:
        pool.add(each)
    pool.remove(data.draw(st.lists(st.sampled_from(candidates), max_size=2)))
    cover = pool.cover()

    def revealed(programs):
        return {name for each in programs if not each.rank[0] for name in each.signal}

    assert revealed(cover) == revealed(pool.candidates)
    reachers = shipped(cover).reachers
    assert reachers.keys() == {name for each in pool.candidates for name in each.signal}
    listed = [
        {name for name, numbers in reachers.items() if n in numbers} for n in range(len(cover))
    ]
    assert sorted(map(sorted, listed)) == sorted(sorted(each.signal) for each in cover)


def test_a_written_program_stays_though_a_cheaper_one_reaches_as_much():
    pool = Pool()
    pool.add(Candidate(PROBE, (False, 1, 0), ("a",)))
    pool.add(Candidate(replace(PROBE, calls=PROBE.calls * 2), (False, 99, 0), ("a", WRITTEN)))
    assert list(programs_of(shipped(pool.cover())).values()) == [True]


def test_the_densest_cover_prefers_one_long_program_to_its_parts():
    pool = Pool()
    for cost, signal in ((10, "a"), (10, "b"), (12, "abc")):
        pool.add(Candidate(PROBE, (False, cost, 0), tuple(signal)))
    assert [each.signal for each in pool.densest()] == [("a", "b", "c")]
