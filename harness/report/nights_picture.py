"""The recent nights of a history, as a small bar chart for each figure."""

from collections.abc import Sequence
from dataclasses import dataclass

from fusecheck.ir.finding import Night

_FIGURES = {
    "programs": "programs",
    "regressions": "regressions",
    "open": "open defects",
    "fixed": "fixed defects",
    "signal": "signal reached",
}


@dataclass(frozen=True)
class Bar:
    # As a percentage of the tallest.
    height: float
    tip: str


@dataclass(frozen=True)
class Chart:
    field: str
    name: str
    tonight: int
    most: int
    bars: tuple[Bar, ...]


def night_charts(nights: Sequence[Night]) -> list[Chart]:
    charts = []
    for field, name in _FIGURES.items():
        values = [getattr(night, field) for night in nights]
        if field == "signal" and not any(values):
            continue
        bars = (
            Bar(100 * value / (max(values) or 1), f"{night.started[:10]} {night.build}: {value:,}")
            for night, value in zip(nights, values, strict=True)
        )
        charts.append(Chart(field, name, values[-1], max(values), tuple(bars)))
    return charts
