"""Making the call that a trial describes."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fusecheck.check.kernel.calls import Call, Given
from fusecheck.check.kernel.layouts import layout_named
from fusecheck.check.kernel.subject import Subject
from fusecheck.check.kernel.trial import (
    EARLIER,
    FORWARD_ONLY,
    OUTPUT_GRADIENT,
    Plan,
    Trial,
    resized,
)
from fusecheck.check.kernel.values import Values, of_kind
from fusecheck.eager.arguments import layout_of, view_of
from fusecheck.ir.layout import Layout, dense_layout, may_self_overlap, resized_layout

Lengths = dict[tuple[str, int | None], int]


class Inputs:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.values = {name: Values(x) for name, x in subject.tensors.items()}
        self.shapes = {name: tuple(x.shape) for name, x in subject.tensors.items()}
        floats = [x for name, x in subject.tensors.items() if self.values[name].is_float]
        # A change of dtype is for the tensors that have this one.
        self.dtype = max(floats, key=Tensor.numel).dtype if floats else None

    def call(self, plan: Plan, trial: Trial) -> Call:
        """Raises ValueError if the inputs cannot keep to the example's rules."""
        lengths, layout = plan.lengths(trial), ""
        if plan.has_gradients and FORWARD_ONLY not in trial.changes:
            layout = trial.of("layout").get(OUTPUT_GRADIENT, "contiguous")
        call = Call(self._subject.example, self.leaves(lengths, trial, plan.kept), layout)
        if EARLIER not in trial.changes:
            return call
        other = replace(trial, seed=trial.seed + 1)
        return call._replace(earlier=self.leaves(lengths, other, plan.kept))

    def leaves(
        self, lengths: Lengths, trial: Trial, kept: frozenset[str] = frozenset()
    ) -> dict[int, Any]:
        subject, shapes = self._subject, resized(self.shapes, lengths)
        sizes = [p for n in shapes for p in zip(self.shapes[n], shapes[n], strict=True)]
        counts = {math.prod(self.shapes[name]): math.prod(shapes[name]) for name in shapes}
        given = {}
        for number, (name, example) in enumerate(subject.tensors.items()):
            random = torch.Generator().manual_seed(trial.seed * len(shapes) + number)
            values = self.values[name].drawn(shapes[name], trial.seed, sizes, random)
            dtype = example.dtype
            if dtype == self.dtype and (other := trial.of("dtype")):
                dtype = getattr(torch, other[""])
            if (kind := trial.of("values").get(name)) and name not in kept:
                values = of_kind(values, kind, dtype, random)
            layout = _layout(example, trial.of("layout").get(name), shapes[name])
            values = _held_by(layout, values.to(dtype))
            device, tracked = subject.device_of(name), example.requires_grad
            given[name] = Given(name, values, layout.strides, layout.offset, device, tracked)
        leaves: dict[int, Any] = {}
        for place, (name, leaf) in enumerate(zip(subject.names, subject.leaves, strict=True)):
            if isinstance(leaf, Tensor):
                leaves[place] = given[name]
            elif (name, None) in lengths:
                leaves[place] = lengths[name, None]
            elif is_size(leaf) and leaf in counts and all(leaf != old for old, _ in sizes):
                leaves[place] = counts[leaf]
        return leaves


def is_size(leaf: object) -> bool:
    """Whether an argument may stand for a size that it equals. A small one may name an axis."""
    return type(leaf) is int and leaf > 3


def _layout(example: Tensor, name: str | None, shape: tuple[int, ...]) -> Layout:
    if name:
        return layout_named(name, shape)
    # A slice of a large tensor must not bring all that lies before it.
    own = replace(layout_of(example), offset=int(example.storage_offset()) % 256)
    if own.sizes == shape:
        return own
    return dense_layout(shape) if example.is_contiguous() else resized_layout(own, shape)


def _held_by(layout: Layout, values: Tensor) -> Tensor:
    """Elements that share an address are equal."""
    if not may_self_overlap(layout):
        return values
    places = view_of(torch.arange(layout.extent), layout)
    return values.flatten()[places % values.numel()].contiguous()
