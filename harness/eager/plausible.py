"""What holds for the draws of any random stream. Repros quote this, so it needs only torch."""

import torch


def implausible(draws: list[tuple[str, float, float, torch.Tensor]]) -> tuple[int, str] | None:
    """The first draw that a sound generator gives less than once in 10^12 tries, and why.

    Each is of a kind, with two numbers: the ends of its range, or 0 and the chance of a one.
    """
    earlier: list[torch.Tensor] = []
    for number, (kind, low, high, drawn) in enumerate(draws):
        x = drawn.detach().double().flatten().cpu()
        # Which elements are possible, each as a fraction, their mean, and the likeliest's chance.
        if kind == "bernoulli":
            possible, fractions, mean, most = (x == 0) | (x == 1), x, high, max(high, 1 - high)
        elif kind == "randn":
            possible, fractions, mean, most = x.abs() < 9, torch.special.ndtr(x), 0.5, 0.01
        else:
            step = float(kind == "randint")
            possible, fractions = (low <= x) & (x < high), (x + step / 2 - low) / (high - low)
            mean, most = 0.5, max(step / (high - low), 0.01)
        if not possible.all():
            return number, f"holds {x[~possible][0].item()}, which it cannot draw"
        # Hoeffding's bound, and the bias of rounding to a half type.
        if abs(fractions.mean().item() - mean) > 3.8 / len(x) ** 0.5 + 0.01:
            return number, f"has the mean {x.mean().item():.3g} over {len(x)} elements"
        if most ** len(x[1:]) < 1e-12 and (x == x[0]).all():
            return number, "repeats one value"
        if most ** len(x) < 1e-12 and any(torch.equal(x, other) for other in earlier):
            return number, "repeats an earlier draw"
        earlier.append(x)
    return None
