"""What is known of the values in a storage that was never allocated."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from fusecheck.eager import recipes
from fusecheck.ir.case import Number, Values

# A prime, so that repeated samples do not line up with an axis.
_SAMPLES = 1009
_NORMAL_SPREAD = 3
# A recipe draws between 64-bit integers.
_MAX_SPAN = 2**62

_COPYING = frozenset(
    {"clone", "contiguous", "copy", "reshape", "flatten", "repeat", "tile", "to", "type", "type_as"}
    | {"double", "float", "half", "bfloat16", "long", "int", "bool"}
)
_LINEAR = frozenset({"add", "sub", "rsub", "mul", "div", "neg"})
# These have their extremes at the ends of a range or at zero, but crowd the values.
_BENDING = frozenset({"abs", "clamp", "relu", "exp"})


@dataclass(frozen=True)
class Contents:
    """A range of values, or None for any."""

    ends: tuple[float, float] | None = None
    whole: bool = False
    distinct: bool = False
    # Whether the script's data has a pattern that values drawn from the range would lack.
    lost: bool = False

    @property
    def is_constant(self) -> bool:
        return self.ends is not None and (
            self.ends[0] == self.ends[1] or all(map(math.isnan, self.ends))
        )

    def disturbed(self) -> "Contents":
        """These contents, marked as lost. A constant goes too, or a mask would have no effect."""
        return UNKNOWN if self.is_constant else replace(self, lost=True)


UNKNOWN = Contents(lost=True)


def measured(flat: torch.Tensor) -> Contents:
    if flat.is_complex() or not len(flat):
        return UNKNOWN
    low, high = flat.min().item(), flat.max().item()
    return UNKNOWN if math.isnan(low) else Contents((low, high), lost=low != high)


def stated(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Contents | None:
    """What a factory or an in-place fill gives, or None if `name` is neither."""
    numbers = [arg for arg in args if isinstance(arg, int | float)]
    match name.removesuffix("_like").removeprefix("new_"):
        case "empty" | "empty_strided":
            return Contents()
        case "rand":
            return Contents((0, 1))
        case "randn":
            return Contents((-_NORMAL_SPREAD, _NORMAL_SPREAD))
        case "normal" | "normal_":
            mean, std = numbers + [0, 1][len(numbers) :]
            mean, std = kwargs.get("mean", mean), kwargs.get("std", std)
            given = (mean, std, *args[name == "normal_" :])
            if any(isinstance(value, torch.Tensor) for value in given):
                return UNKNOWN
            return Contents((mean - _NORMAL_SPREAD * std, mean + _NORMAL_SPREAD * std))
        case "uniform_":
            low, high = numbers + [0, 1][len(numbers) :]
            # torch.nn.init calls the ends a and b.
            low, high = kwargs.get("a", low), kwargs.get("b", high)
            return Contents((kwargs.get("from", low), kwargs.get("to", high)))
        case "randint" | "random_" if numbers or "high" in kwargs:
            low, high = [0, *numbers, *(kwargs[k] for k in ("low", "high") if k in kwargs)][-2:]
            return Contents((low, high - 1), whole=True)
        case "randperm" if numbers:
            return Contents((0, max(numbers[0] - 1, 0)), whole=True, distinct=True)
        case "arange" | "linspace" if numbers:
            low, high = sorted(numbers[:2] if len(numbers) > 1 else (0, numbers[0]))
            return Contents((low, max(low, high - (name == "arange")))).disturbed()
        case "zeros" | "zero_":
            return Contents((0, 0))
        case "ones":
            return Contents((1, 1))
        case "full" | "fill_":
            value = kwargs.get("fill_value", numbers[-1] if numbers else None)
            return Contents((value, value)) if isinstance(value, int | float) else UNKNOWN
    return None


def derived(
    source: Contents,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    dtype: torch.dtype,
) -> Contents:
    """The contents of a result. A copy keeps the range, and arithmetic with numbers moves it."""
    name = function.__name__.strip("_")
    if name in _COPYING:
        return _cast(source, dtype)
    with_numbers = not any(
        isinstance(x, torch.Tensor | complex) for x in (*args[1:], *kwargs.values())
    )
    if source.ends is None or name not in _LINEAR | _BENDING or not with_numbers:
        # A comparison or an index has nothing to do with the range of its operand.
        is_alike = dtype.is_floating_point or (source.whole and dtype != torch.bool)
        return source.disturbed() if is_alike else UNKNOWN
    low, high = source.ends
    probe = torch.tensor([low, min(max(low, 0), high), high], dtype=torch.float64)
    moved = function(probe, *args[1:], **kwargs)
    start, end = moved.min().item(), moved.max().item()
    result = Contents((start, end), source.whole and name != "div")
    # Whole numbers that are scaled, as in a mask of 0 and -1e9, do not fill their new range.
    fills = not source.whole or (end - start == high - low and start.is_integer())
    keeps_spread = name in _LINEAR and fills and not source.distinct and not math.isnan(start)
    if source.lost or not (source.is_constant or keeps_spread):
        return result.disturbed()
    return result


def _cast(source: Contents, dtype: torch.dtype) -> Contents:
    if source.ends is None or dtype.is_floating_point or dtype.is_complex:
        return source
    if dtype == torch.bool and not source.is_constant:
        return source if source.whole and source.ends == (0, 1) else UNKNOWN
    wide = torch.int64 if all(isinstance(end, int) for end in source.ends) else torch.float64
    low, high = torch.tensor(source.ends, dtype=wide).to(dtype).tolist()
    # The ends of a range that does not fit may wrap round to anywhere.
    if not source.is_constant and max(abs(low - source.ends[0]), abs(high - source.ends[1])) >= 1:
        return UNKNOWN
    result = replace(source, ends=(low, high), whole=True)
    return result.disturbed() if source.lost else result


def is_drawable(held: Contents) -> bool:
    """Whether `recipe` stands for the script's data."""
    return not held.lost and (held.ends is None or held.is_constant or _fits_a_recipe(held.ends))


def _fits_a_recipe(ends: tuple[float, float]) -> bool:
    return abs(ends[0]) + abs(ends[1]) < _MAX_SPAN


def recipe(held: Contents, dtype: torch.dtype, seed: int) -> Values:
    fractional = dtype.is_floating_point or dtype.is_complex
    if held.ends is not None and held.is_constant:
        constant: Number = held.ends[0] if fractional else int(held.ends[0])
        # One NaN object, so that equal cases compare equal.
        constant = math.nan if math.isnan(constant) else constant
        return Values("literal", literal=(constant, 0.0) if dtype.is_complex else (constant,))
    if held.ends is None or not _fits_a_recipe(held.ends):
        return Values("real" if fractional else "whole", seed)
    start, end = held.ends
    low, high = math.ceil(start), math.floor(end)
    if low < high or not fractional:
        whole = held.whole or not fractional
        kind: Any = "distinct" if held.distinct else "whole" if whole else "real"
        return Values(kind, seed, min(low, high), high)
    # Recipes have whole bounds, and none fit inside this range.
    fractions = recipes.real(_SAMPLES * (1 + dtype.is_complex), torch.float64, seed, 0, 1)
    return Values("literal", literal=tuple((start + (end - start) * fractions).tolist()))
