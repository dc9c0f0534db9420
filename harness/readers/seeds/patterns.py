"""Seeds from the patterns that Inductor's passes declare, with drawn operands in their holes."""

import functools
import gc
import operator
from collections.abc import Iterator
from typing import Any

import torch

from fusecheck.eager.tracing.spelled import callee_name
from fusecheck.ir.case import Case
from fusecheck.ops.callees import callee
from fusecheck.readers.seeds.calls import HOLE, DrawnCalls, drawn_case
from fusecheck.readers.seeds.search_functions import precompiled_patterns
from fusecheck.readers.seeds.seed import Seed, Turn
from fusecheck.strategies.parameters import has_kernel


@functools.cache
def seeds() -> list[Seed]:
    from torch._inductor.pattern_matcher import PatternMatcherPass

    seen = {id(record[-1]) for record in precompiled_patterns()}
    found = []
    # Each pass is a global of its own module, and nothing lists them all.
    gc.unfreeze()
    for each in (x for x in gc.get_objects() if type(x) is PatternMatcherPass):
        for entry in (entry for entries in each.patterns.values() for entry in entries):
            if id(entry.pattern) not in seen and all(map(_targets, _calls(entry.pattern))):
                seen.add(id(entry.pattern))
                handler = getattr(getattr(entry, "handler", None), "__name__", "replacement")
                make = functools.partial(_case, entry.pattern)
                found.append(Seed(f"{handler} {entry.pattern}", make, True, each.pass_name or ""))
    return sorted(found, key=lambda seed: (seed.name, seed.switch))


def _inner(pattern: Any) -> list[Any]:
    if isinstance(pattern, list | tuple):
        return list(pattern)
    names = ("args", "outputs", "pattern", "inner_pattern")
    return [
        *(getattr(pattern, name) for name in names if hasattr(pattern, name)),
        *getattr(pattern, "kwargs", {}).values(),
    ]


def _calls(pattern: Any) -> Iterator[Any]:
    if hasattr(pattern, "fns"):
        yield pattern
    for inner in _inner(pattern):
        yield from _calls(inner)


def _targets(call: Any) -> list[Any]:
    """Those of a call's functions that a program can hold, and that draw no numbers."""

    def is_usable(function: Any) -> bool:
        if not isinstance(function, torch._ops.OpOverload):
            return function is operator.getitem or bool(callee_name(function))
        is_random = torch.Tag.nondeterministic_seeded in function.tags
        return function.namespace in ("aten", "prims") and has_kernel(function) and not is_random

    functions = (callee(f"Tensor.{f}") if isinstance(f, str) else f for f in call.fns)
    return list(filter(is_usable, functions))


def _case(pattern: Any, turn: Turn) -> Case | None:
    return drawn_case(turn, lambda calls: _Instance(calls).of(pattern))


class _Instance:
    """One program that a pattern matches."""

    def __init__(self, calls: DrawnCalls) -> None:
        self._calls, self._choose = calls, calls.choose
        # What each hole and each call has become, by name or by id.
        self._bound: dict[object, Any] = {}
        self._results: dict[int, Any] = {}
        # While a list is made: the position of the item, and how many there are.
        self._item: int | None = None
        self._parts = 0

    def of(self, pattern: Any) -> Any:
        if isinstance(pattern, list | tuple):
            return [self.of(item) for item in pattern]
        if hasattr(pattern, "outputs"):
            return self.of(list(filter(None, pattern.outputs)))
        if repeated := getattr(pattern, "pattern", getattr(pattern, "inner_pattern", None)):
            return self._repeated(repeated)
        if hasattr(pattern, "fns") and id(pattern) not in self._results:
            self._results[id(pattern)] = self._call(pattern)
        return self._results.get(id(pattern), pattern)

    def _repeated(self, pattern: Any) -> list[Any]:
        """Items that share their holes, and each take the next part of what was split."""
        items: list[Any] = []
        self._parts = self._calls.shape[0]
        while len(items) < min(self._parts, 6):
            self._item = len(items)
            items.append(self.of(pattern))
            for call in _calls(pattern):
                if isinstance(self._results.get(id(call)), torch.Tensor):
                    del self._results[id(call)]
        self._item = None
        return items if self._choose.chance(0.7) else items[self._choose.integer(0, 1) :][:2]

    def _call(self, pattern: Any) -> Any:
        function = self._choose.pick(_targets(pattern))
        if function is operator.getitem:
            parts = self.of(pattern.args[0])
            self._parts = len(parts)
            return self._choose.pick(parts) if self._item is None else parts[self._item]
        # A pattern without arguments takes any.
        given = dict(enumerate(getattr(pattern, "args", ()))) | getattr(pattern, "kwargs", {})
        holes = {
            place: getattr(arg, "name", (id(pattern), place))
            for place, arg in given.items()
            if type(arg).__name__ in ("Arg", "Ignored", "KeywordArg", "ExclusiveKeywordArg")
        }
        arguments = {
            place: self._bound.get(holes[place], HOLE) if place in holes else self.of(arg)
            for place, arg in given.items()
        }
        key = id(pattern)
        result, used = self._calls.call(function, arguments or self._bound.get(key, {}), self._item)
        self._bound |= {name: used[place] for place, name in holes.items()} | {key: used}
        return result
