"""Foreach ops, as optimisers use them: one pointwise op over lists of two tensors."""

from collections.abc import Iterator
from functools import partial

from fusecheck.ir.dtypes import FLOAT, REAL
from fusecheck.ops.record import Described, Emit, Op

_LENGTH = 2


def _each(op: str, emit: Emit, *operands: Described | float) -> tuple[str, ...]:
    args = [x.name if isinstance(x, Described) else x for x in operands]
    return tuple(emit(op, *args[i::_LENGTH]) for i in range(_LENGTH))


def _both_ways(op: str, lists: int, dtypes: frozenset[str]) -> Iterator[Op]:
    """The op that returns a list, and the one that updates its first."""
    rows = (range(_LENGTH * i, _LENGTH * (i + 1)) for i in range(lists))
    arguments = ", ".join(f"[{', '.join(f'{{{n}}}' for n in row)}]" for row in rows)
    for suffix, results, updates in (("", _LENGTH, ()), ("_", 0, tuple(range(_LENGTH)))):
        yield Op(
            f"aten._foreach_{op}{suffix}",
            f"torch._foreach_{op}{suffix}({arguments})",
            family="layer",
            form="foreach",
            rule="",
            dtypes=dtypes,
            weight=0.4,
            results=results,
            updates=updates,
            decomposition=partial(_each, op),
        )


OPS = (
    *_both_ways("add", 2, REAL),
    *_both_ways("mul", 2, REAL),
    *_both_ways("addcmul", 3, FLOAT),
    *_both_ways("lerp", 3, FLOAT),
)
