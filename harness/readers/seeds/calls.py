"""Calls whose arguments are drawn by the types that their schemas give, until eager takes them."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from fusecheck.eager.arguments import dtype_name
from fusecheck.eager.aten import tensors_of
from fusecheck.eager.execute import REFUSALS
from fusecheck.eager.tracing.spelled import callee_name
from fusecheck.ir.case import Case
from fusecheck.ops.arguments import Symbol
from fusecheck.ops.callees import callee
from fusecheck.readers.seeds.seed import MAX_ELEMENTS, Recording, Turn
from fusecheck.strategies.builder import DeadEnd
from fusecheck.strategies.parameters import (
    AXIS,
    Parameter,
    drawn_value,
    schema_parameters,
    signatures,
)

# Stands for an argument that is to be drawn.
HOLE = object()
# Arguments by position or by keyword.
Given = Mapping[int | str, Any]

_PROGRAMS_TRIED, _CALLS_TRIED = 25, 12
_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.int32)
_PLACEMENT = {"device": "cpu", "layout": torch.strided, "pin_memory": False, "requires_grad": False}


class DrawnCalls:
    def __init__(self, turn: Turn) -> None:
        self.choose, self.recording = turn.choose, Recording()
        self._dtypes, self._dtype = turn.dtypes, turn.dtype(_DTYPES)
        # Equal sizes fit most ops.
        size = self.choose.pick((2, 3, 4, 4, 6, 8))
        self.shape = (size,) * self.choose.weighted({1: 1, 2: 5, 3: 3, 4: 1})
        self._axis: int | None = None

    def call(self, function: Any, given: Given, item: int | None = None) -> tuple[Any, Given]:
        """The result and the arguments. With none given, all are drawn. Raises DeadEnd.

        `item` is the call's position in a list of like calls, and so the index that it takes.
        """
        name = callee_name(function)
        ways = signatures(name) if name else (schema_parameters(function),)
        for _ in range(_CALLS_TRIED):
            try:
                used = self._filled(self.choose.pick(ways), given, item)
                args = [value for place, value in used.items() if isinstance(place, int)]
                kwargs = {place: value for place, value in used.items() if isinstance(place, str)}
                # On copies, and unrecorded.
                trial, keywords = tree_map_only(Tensor, Tensor.clone, (args, kwargs))
                results = tensors_of(function(*trial, **keywords))
            except (DeadEnd, *REFUSALS):
                continue
            if results and all(0 < x.numel() <= MAX_ELEMENTS for x in results):
                return self.recording.call(function, *args, **kwargs), used
        raise DeadEnd

    def _filled(self, signature: tuple[Parameter, ...], given: Given, item: int | None) -> Given:
        used = dict(given)
        for i, each in enumerate(() if given else signature):
            if not each.is_optional or (each.name not in _PLACEMENT and self.choose.chance(0.6)):
                used[each.name if each.is_keyword or each.is_optional else i] = HOLE
        named = {each.name: each for each in signature}
        for place, value in used.items():
            parameter = signature[place] if isinstance(place, int) else named[place]
            if item is not None and (parameter.name, parameter.type) == ("index", "int"):
                used[place] = item
            elif value is HOLE:
                used[place] = self._value(parameter, tensors_of([*used.values()]))
        return used

    def _value(self, parameter: Parameter, operands: list[Tensor]) -> Any:
        choose, name = self.choose, parameter.name
        if name in _PLACEMENT:
            return _PLACEMENT[name]
        if parameter.type == "List[Tensor]":
            count = 1 if name == "indices" else choose.integer(2, 3)
            return [self._tensor(name, []) for _ in range(count)]
        if parameter.type == "Tensor":
            is_number = name == "other" and choose.chance(0.4)
            return choose.pick((2, 0.125, -0.5)) if is_number else self._tensor(name, operands)
        # Passes mostly look for ops along one axis.
        is_axis = parameter.type == "int" and AXIS.fullmatch(name)
        if is_axis and self._axis is not None and choose.chance(0.7):
            return self._axis
        shape = operands[0].shape if operands and choose.chance(0.8) else self.shape
        value = drawn_value(choose, parameter, shape, dtype_name(self._dtype), self._dtypes)
        self._axis = value if is_axis else self._axis
        return callee(value.source) if isinstance(value, Symbol) else value

    def _tensor(self, name: str, operands: list[Tensor]) -> Tensor:
        shape = self.shape
        if operands and self.choose.chance(0.3):
            shape = self.choose.pick((shape[-1:], (*shape[:-1], 1), operands[0].shape))
        if name in ("index", "indices", "target"):
            return torch.randint(self.shape[0], shape[: self.choose.pick((1, len(shape)))])
        if name in ("mask", "condition"):
            return torch.rand(shape) > 0.5
        return torch.randint(-4, 5, shape).to(self._dtype)


def drawn_case(turn: Turn, program: Callable[[DrawnCalls], Any]) -> Case | None:
    """`program` makes the calls, and returns the outputs."""
    for _ in range(_PROGRAMS_TRIED):
        calls = DrawnCalls(turn)
        try:
            if case := calls.recording.case(program(calls)):
                return case
        except Exception:
            # The tracer refuses some calls that eager takes.
            continue
    return None
