"""The strategies that a campaign draws from."""

from hypothesis import strategies as st

from fusecheck.eager.trace import is_small
from fusecheck.errors import UsageError
from fusecheck.ir.case import Case
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.strategies.choices import Details, Drawn
from fusecheck.strategies.examples import examples
from fusecheck.strategies.generate import draw_campaign_case
from fusecheck.strategies.surroundings import draw_setting
from fusecheck.strategies.variations import draw_variation, with_boundaries


def fresh_cases(vocabulary: Vocabulary, slow: bool) -> st.SearchStrategy[Case]:
    @st.composite
    def campaign_cases(draw: st.DrawFn) -> Case:
        choose = Drawn(draw)
        case = draw_campaign_case(choose, vocabulary, slow)
        return (
            with_boundaries(choose.step(), vocabulary, case)
            if is_small(case.calls[0]) and choose.chance(0.99)
            else case
        )

    return campaign_cases()


def varied_cases(
    vocabulary: Vocabulary, case: Case, other: Case | None = None
) -> st.SearchStrategy[Case]:
    """Cases that differ from `case` in a thing or two, such as a splice with `other`."""

    def varied(digits: tuple[int, ...]) -> Case:
        # Hypothesis tries its simplest example first, which should cost nothing.
        return (
            draw_variation(Details(str(digits)), vocabulary, case, other) if any(digits) else case
        )

    return st.tuples(*[st.integers(0, 99)] * 4).map(varied)


def set_among_ops(vocabulary: Vocabulary, case: Case) -> st.SearchStrategy[Case]:
    @st.composite
    def settings(draw: st.DrawFn) -> Case:
        return draw_setting(Drawn(draw), vocabulary, case)

    return settings()


def campaign_case(seed: int, index: int, vocabulary: Vocabulary, slow: bool = False) -> Case:
    """The case that a campaign draws afresh for this number, before any steering."""
    return examples(fresh_cases(vocabulary, slow), seed, index)[-1]


def varied_case(seed: int, index: int, vocabulary: Vocabulary, *parents: Case) -> Case | None:
    """The variation that a campaign draws for this number. None if no allowed op fits."""
    try:
        return examples(varied_cases(vocabulary, *parents), seed, index)[-1]
    except UsageError:
        return None
