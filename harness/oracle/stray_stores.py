"""Recognising the right values stored with strides other than the target's."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from fusecheck.eager.arguments import view_of
from fusecheck.ir import damage
from fusecheck.ir.layout import (
    Layout,
    dense_layout,
    layout_traits,
    may_self_overlap,
    resized_layout,
)
from fusecheck.oracle.bounds.reference import Expected
from fusecheck.oracle.elements import wrong_elements
from fusecheck.oracle.memory import changed_elements


def stray_store(got: Tensor, before: Tensor, expected: Expected, targets: Iterable[Layout]) -> str:
    """The pattern that accounts for every element of the storage `got`, or "" if none does."""
    # Layouts count from the start of a storage, and `got` lies behind a guard band.
    got = got.clone()
    for target in targets:
        traits = layout_traits(target)
        if may_self_overlap(target):
            continue
        see = partial(view_of, layout=target)
        values = Expected(see(expected.eager), expected.bounds and expected.bounds.map(see))
        for pattern, trait, layout in (
            (damage.WITHOUT_GAPS, "gapped", resized_layout(target, target.sizes, drop="gapped")),
            (
                damage.ROW_MAJOR,
                "permuted",
                replace(dense_layout(target.sizes), offset=target.offset),
            ),
        ):
            if trait in traits and _is_only_store(got, before, layout, values):
                return pattern
    return ""


def _is_only_store(got: Tensor, before: Tensor, layout: Layout, values: Expected) -> bool:
    elsewhere = torch.ones_like(got, dtype=torch.bool)
    view_of(elsewhere, layout).fill_(False)
    stray = changed_elements(got, before) & elsewhere
    return not stray.any() and not wrong_elements(view_of(got, layout), values).any()
