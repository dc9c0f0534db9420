"""What define_tensor says about an input, and layouts that satisfy it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fusecheck.ir.layout import Layout
from fusecheck.readers.nvfuser.signatures import REQUIRED, Parameters, bound
from fusecheck.readers.nvfuser.steps import DataType, Unreadable

_BY_SHAPE = {
    "shape": REQUIRED,
    "contiguity": False,
    "dtype": DataType.Float,
    "is_cpu": False,
    "stride_order": None,
}
_BY_STRIDES = {
    "sizes": REQUIRED,
    "strides": REQUIRED,
    "dtype": DataType.Float,
    "static_sizes": False,
    "is_cpu": False,
}
_FORMER_NAMES = {"symbolic_sizes": "shape", "contiguous": "contiguity"}


@dataclass(frozen=True)
class Declaration:
    """A declared input, by logical axis. A contiguity of None means broadcast or expanded."""

    shape: list[int]
    contiguity: list[bool | None]
    outermost_first: list[int]
    # The layout that the declaration was taken from, if it was.
    example: Layout | None = None


def tensor_keywords(args: Sequence[Any], kwargs: Parameters) -> Parameters:
    """The arguments of any form of define_tensor, as nvfuser_direct takes them."""
    kwargs = {_FORMER_NAMES.get(key, key): value for key, value in kwargs.items()}
    second = args[1] if len(args) > 1 and isinstance(args[1], list | tuple) else ()
    if "strides" in kwargs or any(type(entry) is int for entry in second):
        return bound("define_tensor", _BY_STRIDES, args, kwargs)
    if "sizes" in kwargs:
        kwargs["shape"] = kwargs.pop("sizes")
    if "ndims" in kwargs:
        kwargs["shape"] = [-1] * kwargs.pop("ndims")
    elif args and isinstance(args[0], int):
        args = ([-1] * args[0], False, *args[1:])
    keywords = bound("define_tensor", _BY_SHAPE, args, kwargs)
    shape, contiguity = keywords["shape"], keywords["contiguity"]
    order = _outermost_first(len(shape), keywords["stride_order"])
    if not isinstance(contiguity, list):
        contiguity = [bool(contiguity)] * len(shape)
    if len(contiguity) != len(shape):
        raise Unreadable("define_tensor needs one contiguity entry for each axis. Mend the list.")
    # Early versions gave broadcast axes a contiguity, which meant nothing and is now refused.
    keywords["contiguity"] = [
        None if shape[axis] == 1 else entry for axis, entry in zip(order, contiguity, strict=True)
    ]
    if not keywords["stride_order"]:
        del keywords["stride_order"]
    return keywords


def declaration(keywords: Parameters) -> Declaration:
    if "strides" in keywords:
        sizes, strides = keywords["sizes"], keywords["strides"]
        return Declaration(
            [size if size == 1 or keywords["static_sizes"] else -1 for size in sizes],
            [None if n == 1 or not step else False for n, step in zip(sizes, strides, strict=True)],
            sorted(range(len(sizes)), key=lambda axis: -strides[axis]),
            Layout(tuple(sizes), tuple(strides)),
        )
    shape = keywords["shape"]
    order = _outermost_first(len(shape), keywords.get("stride_order"))
    contiguity = [keywords["contiguity"][order.index(axis)] for axis in range(len(shape))]
    return Declaration(shape, contiguity, order)


def invented_layout(declared: Declaration, guess: Sequence[int]) -> Layout:
    """A layout that fits `declared`, with symbolic sizes from `guess`, aligned at the end."""
    if declared.example is not None:
        return declared.example
    rank = len(declared.shape)
    filled = [*[guess[0]] * rank, *guess][len(guess) :]
    sizes = [new if size == -1 else size for size, new in zip(declared.shape, filled, strict=True)]
    strides = [0] * rank
    step = 1
    for axis in reversed(declared.outermost_first):
        if declared.contiguity[axis] is not None:
            # A gap, since nvFuser prints False only where the real input had one.
            strides[axis] = step = step + (not declared.contiguity[axis])
            step *= max(sizes[axis], 1)
        elif declared.shape[axis] == 1:
            strides[axis] = step
    return Layout(tuple(sizes), tuple(strides))


def _outermost_first(rank: int, stride_order: list[int] | None) -> list[int]:
    if not stride_order:
        return list(range(rank))
    if sorted(stride_order) != list(range(rank)):
        raise Unreadable(f"stride_order must list each of 0 to {rank - 1} once. Mend the list.")
    return sorted(range(rank), key=lambda axis: -stride_order[axis])
