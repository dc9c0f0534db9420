"""Storage contents from seeds. Repro scripts quote these functions, so each needs only torch."""

import torch


def whole(length: int, dtype: torch.dtype, seed: int, low: int, high: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(low, high + 1, (length,), generator=generator).to(dtype)


def real(length: int, dtype: torch.dtype, seed: int, low: int, high: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    fractions = torch.rand(length, dtype=torch.float64, generator=generator)
    values = low + (high - low) * fractions
    # Some halves, since ties are where rounding and comparisons go wrong.
    values[3::8] = (2 * values[3::8]).round() / 2
    return values.to(dtype)


def extreme(length: int, dtype: torch.dtype, seed: int, low: int, high: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    values = torch.randint(low, high + 1, (length,), generator=generator).to(dtype)
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        nan, inf = float("nan"), float("inf")
        rare = [nan, nan, inf, -inf, 0.0, -0.0, info.tiny / 4, -info.tiny, info.max, info.min]
    else:
        limits = torch.iinfo(dtype)
        rare = [limits.min, limits.max, min(2**24 + 1, limits.max), min(2**53 + 1, limits.max)]
    # Few enough that most rows of a reduction stay finite.
    count = min(length, 1 + int(length**0.5) // 4)
    places = torch.randint(max(length, 1), (count,), generator=generator).unique()
    picks = torch.randint(len(rare), places.shape, generator=generator)
    return values.index_put_((places,), torch.tensor(rare, dtype=dtype)[picks])


def wide(length: int, dtype: torch.dtype, seed: int, low: int, high: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    fractions, scales, picks = torch.rand(3, length, dtype=torch.float64, generator=generator)
    values = low + (high - low) * fractions
    span = 12 if dtype == torch.float16 else 40
    # A formula in place of a library function loses its digits near 0, near 1 or far out.
    scaled = values * 2 ** (span * (2 * scales - 1)).round()
    near_one = values.sign() * (1 + (picks - 1 / 6) * 2 ** (-span * scales).round())
    return torch.where(picks < 1 / 3, near_one, scaled).to(dtype)


def ramp(length: int, dtype: torch.dtype, seed: int, low: int, high: int) -> torch.Tensor:
    return (low + (torch.arange(length) + seed) % (high - low + 1)).to(dtype)


def distinct(length: int, dtype: torch.dtype, seed: int, low: int, high: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    shuffled = low + torch.randperm(high - low + 1, generator=generator)
    return shuffled[torch.arange(length) % len(shuffled)].to(dtype)
