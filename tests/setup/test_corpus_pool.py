from corpus_pool import Candidate, Pool, shipped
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
