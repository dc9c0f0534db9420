"""What a run says of each change that it was aimed at."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fusecheck.ir.finding import Aimed
from fusecheck.report.text import clipped, counted

_NAMED = 3
# Two releases differ in tens of thousands of hunks, whose texts would not fit a summary.
WITH_TEXT, _MAX_DIFF = 200, 20_000


def listed(places: Sequence[Aimed]) -> str:
    rest = len(places) - _NAMED
    return " or ".join(place.name for place in places[:_NAMED]) + f" or {rest:,} more" * (rest > 0)


def outcome(aimed: Aimed) -> str:
    if aimed.cause:
        return "causes a regression"
    if aimed.changed:
        return f"generated code changed in {counted(aimed.changed, 'program')}, all of them right"
    if aimed.reached:
        same = ", with no change seen in generated code" * aimed.is_change
        return f"reached in {counted(aimed.reached, 'compile')}{same}"
    return "never reached" if aimed.is_observed else "cannot be observed, and had no effect"


def most_telling_first(places: Iterable[Aimed]) -> list[Aimed]:
    return sorted(places, key=lambda a: (not a.cause, not a.changed, a.was_tested))


def abridged(places: Iterable[Aimed]) -> tuple[Aimed, ...]:
    """All of them, the most telling first. Only the first keep their texts."""
    return tuple(
        replace(aimed, diff=clipped(aimed.diff, _MAX_DIFF))
        if rank < WITH_TEXT
        else replace(aimed, diff="", example="", example_diff="")
        for rank, aimed in enumerate(most_telling_first(places))
    )
