"""The elements of a kernel's inputs: like the example's at any shape, or of a named kind."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# These make many equal elements and zeros, where gradients have more than one right answer.
WITH_TIES = ("whole", "zero")
NON_FINITE = "non-finite"
KINDS = (
    *(
        "normal",
        "large",
        "tiny",
        "positive",
        "negative",
        "shifted",
        "far negative",
        "widely spread",
    ),
    *(*WITH_TIES, NON_FINITE),
)
_POOL = 2**14


def is_float(x: Tensor) -> bool:
    """A float8 tensor holds codes, which keep to the example's."""
    return x.is_floating_point() and x.element_size() > 1


class Values:
    """What one tensor of the example holds, and the rules that its elements seem to follow."""

    def __init__(self, example: Tensor) -> None:
        self._example = example = example.detach()
        flat = example.reshape(-1)
        step = len(flat) // _POOL | 1
        self._pool = pool = flat[::step].cpu() if len(flat) else flat.new_zeros(1, device="cpu")
        self.is_float = is_float(example)
        self.is_index = example.dtype in (torch.int32, torch.int64) and len(flat) > 0
        self.is_sorted = self.is_distinct = self.has_distinct_rows = self.is_mask = False
        if self.is_float:
            self._pool = pool = pool.double().sort().values
            self.is_mask = len(pool.unique()) == 2 < len(pool) // 2
            self.is_sorted = example.ndim == 1 and len(flat) > 7 and bool((flat.diff() > 0).all())
        elif self.is_index:
            self.least, self.most = int(flat.min()), int(flat.max())
            self.is_sorted = example.ndim == 1 and len(flat) > 2 and bool((flat.diff() >= 0).all())
            self.is_distinct = 1 < len(flat) == len(flat.unique()) and self.least >= 0
            if example.ndim > 1 and example.shape[-1] > 1 and self.least >= 0:
                self.has_distinct_rows = bool(example.sort().values.diff().all())

    @property
    def has_structure(self) -> bool:
        return self.is_sorted or self.is_distinct or self.has_distinct_rows

    @property
    def kinds(self) -> tuple[str, ...]:
        return KINDS if self.is_float and not (self.is_mask or self.is_sorted) else ()

    def drawn(
        self,
        shape: Sequence[int],
        seed: int,
        sizes: Sequence[tuple[int, int]],
        random: torch.Generator,
    ) -> Tensor:
        """`sizes` holds each size of the example beside its new value. Raises ValueError."""
        is_same = tuple(shape) == self._example.shape
        is_same = is_same and not (self.is_index and any(old != new for old, new in sizes))
        if is_same and (not seed or self.is_mask):
            return self._example.cpu().contiguous()
        pool = self._pool
        places = torch.rand(tuple(shape), generator=random, dtype=torch.float64)
        values = pool[(places * len(pool)).long()]
        if self.is_index:
            values = self._in_range(values, sizes, random)
        elif self.is_float and not self.is_mask and pool.isfinite().all():
            if pool[0] == pool[-1]:
                # Weights often start as ones, and would hide a kernel that ignores them.
                values = values * (1 - places / 2)
            elif pool.frac().any():
                below = (places * (len(pool) - 1)).long()
                values = pool[below].lerp(pool[below + 1], (places * (len(pool) - 1)).frac())
        return values.sort().values if self.is_sorted and self.is_float else values

    def _in_range(
        self, values: Tensor, sizes: Sequence[tuple[int, int]], random: torch.Generator
    ) -> Tensor:
        """Indices and lengths stay below, or at, every size that they did in the example."""
        limits = [new - (old > self.most) for old, new in sizes if old >= self.most]
        limit, count = min(limits, default=self.most), values.numel()
        low = max(min(self.least, limit, 1), 0)
        if not count:
            return values
        if limit < 0:
            raise ValueError("no index is in range")
        if self.is_distinct or self.has_distinct_rows:
            row = count if self.is_distinct else values.shape[-1]
            span = min(limit, max(self.most, low + row - 1)) + 1 - low
            if row > span:
                raise ValueError("too few distinct indices are in range")
            picks = [_distinct(row, span, random) for _ in range(count // row)]
            values = (low + torch.stack(picks)).view(values.shape).to(values.dtype)
        else:
            # A negative one is a marker, such as ignore_index.
            values = torch.where(values > limit, low + values % (limit + 1 - low), values)
        if self.is_sorted:
            values = values.sort().values
            # Offsets start at 0, and end at another tensor's size.
            ends = [new for old, new in sizes if old == self.most != len(self._example)]
            if ends and self.least == 0:
                values[0], values[-1] = 0, min(ends)
        return values


def _distinct(count: int, span: int, random: torch.Generator) -> Tensor:
    if span <= 2**12:
        return torch.randperm(span, generator=random)[:count]
    step = span // count
    picks = torch.randperm(count, generator=random) * step
    return picks + torch.randint(step, (count,), generator=random)


def of_kind(values: Tensor, kind: str, dtype: torch.dtype, random: torch.Generator) -> Tensor:
    """Floats made from `values`, and on their scale."""
    values = values.double().nan_to_num(0, 0, 0)
    scale = float(values.abs().mean().nan_to_num(0)) or 1.0
    normal = torch.randn(values.shape, generator=random, dtype=torch.float64)
    values = values if values.any() else normal
    # Far enough for E[x^2] - E[x]^2 to lose its digits, and near enough for the dtype to keep some.
    shift: float = scale * max(torch.finfo(dtype).eps, 2**-23) ** -0.4
    match kind:
        case "normal":
            return normal * scale
        case "large":
            return values * 100
        case "tiny":
            return values * 1e-4
        case "positive":
            return values.abs()
        case "negative":
            return -values.abs()
        case "shifted":
            return values + shift
        case "far negative":
            return values - shift
        case "widely spread":
            return values * 2 ** (3 * normal).clamp(-12, 6)
        case "whole":
            return (2 * values / scale).round()
        case "zero":
            return values * 0
    flat = values.flatten().clone()
    count = min(len(flat), 1 + math.isqrt(len(flat)) // 4)
    rare = flat.new_tensor([-math.inf, -math.inf, math.inf, math.nan])
    places = torch.randperm(len(flat), generator=random)[:count]
    flat[places] = rare[torch.randint(len(rare), (count,), generator=random)]
    return flat.view(values.shape)
