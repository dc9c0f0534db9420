"""The strategies that a campaign draws from."""

from hypothesis import strategies as st

from fusecheck.ir.case import Case
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.strategies.choices import Drawn
from fusecheck.strategies.examples import examples
from fusecheck.strategies.generate import draw_campaign_case
from fusecheck.strategies.variations import draw_setting, draw_variation


def fresh_cases(vocabulary: Vocabulary, slow: bool) -> st.SearchStrategy[Case]:
    @st.composite
    def campaign_cases(draw: st.DrawFn) -> Case:
        return draw_campaign_case(Drawn(draw), vocabulary, slow)

    return campaign_cases()


def varied_cases(vocabulary: Vocabulary, case: Case) -> st.SearchStrategy[Case]:
    @st.composite
    def variations(draw: st.DrawFn) -> Case:
        return draw_variation(Drawn(draw), vocabulary, case)

    return variations()


def set_among_ops(vocabulary: Vocabulary, case: Case) -> st.SearchStrategy[Case]:
    @st.composite
    def settings(draw: st.DrawFn) -> Case:
        return draw_setting(Drawn(draw), vocabulary, case)

    return settings()


def campaign_case(seed: int, index: int, vocabulary: Vocabulary, slow: bool = False) -> Case:
    """The case that a campaign draws afresh for this number, before any steering."""
    return examples(fresh_cases(vocabulary, slow), seed, index)[-1]
