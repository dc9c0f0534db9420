import torch
from hypothesis import given
from hypothesis import strategies as st

from fusecheck.ir.layout import Layout, layout_traits, may_self_overlap, resized_layout
from fusecheck.strategies import layouts


def addresses(layout):
    return torch.arange(layout.extent).as_strided(layout.sizes, layout.strides, layout.offset)


@given(layouts())
def test_extent_is_the_shortest_storage(layout):
    if layout.numel:
        assert addresses(layout).max() == layout.extent - 1
    else:
        assert layout_traits(layout) == {"empty"}


@given(layouts())
def test_layouts_that_cannot_overlap_do_not(layout):
    assert may_self_overlap(layout) or len(addresses(layout).unique()) == layout.numel


@given(layouts(), st.sampled_from(["expanded", "gapped", "permuted", "offset", "overlapping"]))
def test_dropping_a_trait_keeps_the_sizes_and_loses_the_trait(layout, trait):
    plainer = resized_layout(layout, layout.sizes, trait)
    assert plainer.sizes == layout.sizes
    assert trait not in layout_traits(plainer) or "overlapping" in layout_traits(layout)


def test_traits_of_familiar_layouts():
    assert layout_traits(Layout((2, 3), (3, 1))) == set()
    assert layout_traits(Layout((2, 3), (1, 2), 1)) == {"permuted", "offset"}
    assert layout_traits(Layout((4,), (2,))) == {"gapped"}
    assert layout_traits(Layout((3, 3), (1, 1))) == {"overlapping"}
    assert layout_traits(Layout((3, 1), (0, 5))) == {"expanded", "size-1", "odd-size-1-stride"}
