from fusecheck.ir import codec
from fusecheck.ir.finding import Aimed
from fusecheck.report.changes import abridged


def test_the_hunks_between_two_releases_fit_a_file_that_can_be_read():
    text = "+ a line\n" * 10_000
    places = [Aimed("ir.py", n, diff=text, example_diff=text[:6000]) for n in range(25_000)]
    places[-1].cause = "cause-0123456789"
    kept = abridged(places)
    assert len(codec.dumps(codec.encode(kept))) < codec.MAX_FILE_BYTES / 2
    assert len(kept) == len(places)
    assert (kept[0].cause, kept[0].diff[:8]) == ("cause-0123456789", "+ a line")
