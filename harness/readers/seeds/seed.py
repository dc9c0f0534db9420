"""What the kinds of seed share: a turn's choices, and the recording of calls as a case."""

import itertools
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import torch

from fusecheck.eager.arguments import dtype_name, torch_dtype
from fusecheck.eager.aten import tensors_of
from fusecheck.eager.tracing.recorder import Recorder
from fusecheck.eager.tracing.tracer import Tracing
from fusecheck.ir.case import Case, Storage
from fusecheck.ir.dtypes import COMPLEX, FLOAT
from fusecheck.readers.pytorch.calls import forward_only
from fusecheck.readers.pytorch.inputs import described_calls, over_same_range
from fusecheck.rewrite.candidate import valid_case
from fusecheck.rewrite.edits import canonically_named
from fusecheck.rewrite.spelling import settled
from fusecheck.strategies.choices import Details
from fusecheck.strategies.swarm import DTYPE_WEIGHTS

Item = TypeVar("Item")

MAX_ELEMENTS = 8192
_MAX_OPS = 40
# Longer storages get a recipe in place of their data, so that a corpus stays small.
_MAX_LITERALS = 64
_SAMPLES_TRIED = 3


@dataclass(frozen=True)
class Turn:
    choose: Details
    dtypes: Collection[str]
    # The campaign's seed, and how many turns this seed has had before.
    seed: int
    visit: int

    def dtype(self, supported: Collection[torch.dtype]) -> torch.dtype:
        names = {*map(dtype_name, supported)}.intersection(self.dtypes)
        return torch_dtype(self.choose.weighted({n: DTYPE_WEIGHTS[n] for n in sorted(names)}))

    def sampled(self, samples: Sequence[Item], make: Callable[[Item], Case | None]) -> Case | None:
        """The case of this visit's sample, or else of one of the next few."""
        order = random.Random(self.seed).sample(samples, len(samples))
        for step in range(min(_SAMPLES_TRIED, len(order))):
            try:
                if case := make(order[(self.visit + step) % len(order)]):
                    return case
            except Exception:
                continue
        return None


@dataclass(frozen=True)
class Seed:
    name: str
    # It may raise anything.
    make: Callable[[Turn], Case | None]
    is_pattern: bool = False
    # The switch without which the compiler does not look for the pattern.
    switch: str = ""


class Recording:
    """Calls as they are spelled. Each tensor that they are given becomes an input."""

    def __init__(self) -> None:
        self._recorder = Recorder({}, {})

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if any(x.numel() > MAX_ELEMENTS for x in tensors_of((args, kwargs))):
            raise ValueError("an operand is too large for a seed")
        # oneDNN's fused layers trust their operands.
        without_onednn = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
        with without_onednn, Tracing(self._recorder, "spelled"):
            return function(*args, **kwargs)

    def case(self, returned: Any) -> Case | None:
        r = self._recorder
        program = forward_only(r.program([*map(r.name, tensors_of(returned))]))
        if r.read_in_python or not 0 < len(program.nodes) <= _MAX_OPS:
            return None
        (call,) = described_calls([r.inputs], set())
        storages = tuple(map(_shortened, call.storages, r.inputs.storages, itertools.count()))
        for each in (replace(call, storages=storages), call):
            if case := valid_case(partial(Case, program, (each,))):
                return canonically_named(settled(case)) if case.program.nodes else None
        return None


def _shortened(storage: Storage, flat: torch.Tensor, seed: int) -> Storage:
    is_plain = storage.dtype in FLOAT | COMPLEX and bool(flat.isfinite().all())
    return over_same_range(flat, seed) if is_plain and storage.length > _MAX_LITERALS else storage


def case_of_call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Case | None:
    recording = Recording()
    return recording.case(recording.call(function, *args, **kwargs))
