"""The seeds for one ATen op, which a user has named."""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from fusecheck.eager.aten import EagerMode, tensors_of
from fusecheck.ir.case import Case
from fusecheck.readers.seeds import opinfo
from fusecheck.readers.seeds.calls import drawn_case
from fusecheck.readers.seeds.seed import Seed, Turn, case_of_call
from fusecheck.strategies.parameters import overloads

_SAMPLES_SEEN = 4


@functools.cache
def seeds(op: str) -> list[Seed]:
    """OpInfo's samples for the op, or else its calls within others' samples, or else drawn ones."""
    word = op.removeprefix("aten.")
    makers = [
        functools.partial(opinfo.sampled_case, info)
        for info in opinfo.infos()
        if word in (info.aten_name, info.name, *(alias.name for alias in info.aliases))
    ]
    if not makers and (calls := _inner_calls().get(word)):
        makers = [functools.partial(_seen_case, calls)]
    return [Seed(op, make) for make in makers or [functools.partial(_drawn_case, word)]]


class _Calls(EagerMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.seen: dict[str, list[Any]] = {}

    def __torch_dispatch__(
        self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = op(*args, **(kwargs or {}))
        if len(calls := self.seen.setdefault(op.overloadpacket.__name__, [])) < 50:
            calls.append(tree_map_only(Tensor, Tensor.detach, (op, args, kwargs or {})))
        return result


@functools.cache
def _inner_calls() -> dict[str, list[Any]]:
    """By name, the ATen calls that the first samples make in their forward and backward passes."""
    calls = _Calls()
    for info in opinfo.infos():
        with contextlib.suppress(Exception):
            samples = info.sample_inputs("cpu", torch.float32, requires_grad=info.supports_autograd)
            for sample in itertools.islice(samples, _SAMPLES_SEEN):
                with calls:
                    results = tensors_of(info.op(sample.input, *sample.args, **sample.kwargs))
                    if tracked := [x for x in results if x.requires_grad]:
                        torch.autograd.backward(tracked, [*map(torch.rand_like, tracked)])
    return calls.seen


def _seen_case(calls: list[Any], turn: Turn) -> Case | None:
    def case(call: Any) -> Case | None:
        op, args, kwargs = tree_map_only(Tensor, Tensor.clone, call)
        return case_of_call(op, *args, **kwargs)

    return turn.sampled(calls, case)


def _drawn_case(word: str, turn: Turn) -> Case | None:
    found = overloads(f"torch.{word}")
    return drawn_case(turn, lambda calls: calls.call(turn.choose.pick(found), {})[0])
