"""Swarm testing: each case switches whole features on or off, so no one defect masks the rest."""

from dataclasses import dataclass

from fusecheck.ir.case import ValueKind
from fusecheck.ops import OPS
from fusecheck.ops.record import CONSTRUCTS
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.strategies.choices import Choices
from fusecheck.strategies.memory_layouts import draw_palette

# For each: the share of cases that allow it, and its weight among the families of such a case.
_FAMILIES: dict[str, tuple[float, float]] = {
    "pointwise": (0.95, 10.0),
    "view": (0.7, 6.0),
    "reduction": (0.45, 4.0),
    "movement": (0.4, 4.0),
    "index": (0.3, 4.0),
    "write": (0.45, 7.0),
    "factory": (0.2, 2.0),
    "scan": (0.1, 2.0),
    "matmul": (0.06, 2.0),
    "layer": (0.2, 10.0),
    # A vocabulary has these only if they were named, or were drawn for this case.
    **dict.fromkeys(map(str, CONSTRUCTS), (1.0, 4.0)),
}
_LAYOUT_SHARES = {
    "contiguous": 1.0,
    "permuted": 0.4,
    "channels-last": 0.08,
    "gapped": 0.3,
    "offset": 0.3,
    "expanded": 0.48,
    "size-1": 0.55,
    "0-dim": 0.4,
    "empty": 0.03,
    "overlapping": 0.06,
    "shared": 0.15,
}
DTYPE_WEIGHTS = {
    "float32": 12.0,
    "int64": 1.5,
    "bool": 0.7,
    "int32": 1.5,
    "float64": 1.5,
    "float16": 2.0,
    "bfloat16": 2.0,
    "complex64": 0.6,
    "int8": 0.5,
    "uint8": 0.5,
    "int16": 0.4,
    "complex128": 0.2,
    "float8_e4m3fn": 0.1,
    "float8_e5m2": 0.1,
}
_VALUE_WEIGHTS: dict[ValueKind, float] = {"whole": 5, "real": 3, "extreme": 2}
_SLOW_VALUE_WEIGHTS: dict[ValueKind, float] = {**_VALUE_WEIGHTS, "wide": 2}


@dataclass(frozen=True)
class SwarmConfig:
    """The ops, dtypes, layouts, sizes and values that one case draws from."""

    vocabulary: Vocabulary
    ops: dict[str, float]
    dtypes: list[str]
    layouts: frozenset[str]
    palette: list[int]
    values: ValueKind
    # Whether inputs may be Python numbers or CPU scalars.
    scalars: bool


def draw_swarm(
    choose: Choices, details: Choices, vocabulary: Vocabulary, slow: bool
) -> SwarmConfig:
    """What a smaller case would do without comes from `choose`, and the rest from `details`."""
    allowed = vocabulary.layouts
    layouts = frozenset(
        kind for kind, share in _LAYOUT_SHARES.items() if kind in allowed and choose.chance(share)
    )
    if "contiguous" not in allowed:
        layouts = allowed
    weights = {name: w for name, w in DTYPE_WEIGHTS.items() if name in vocabulary.dtypes}
    dtypes = [choose.weighted(weights) for _ in range(choose.weighted({1: 6, 2: 3, 3: 1}))]
    values = choose.weighted(_SLOW_VALUE_WEIGHTS if slow else _VALUE_WEIGHTS)
    families = {name for name, (share, _) in _FAMILIES.items() if details.chance(share)}
    # Library functions end exactness, which is what whole numbers are for.
    rounding = 0.15 if values == "whole" else 1.0
    ops = _op_weights(vocabulary, families, frozenset(dtypes), rounding)
    ops = ops or _op_weights(vocabulary, set(_FAMILIES), vocabulary.dtypes, rounding)
    palette = draw_palette(choose, layouts)
    return SwarmConfig(vocabulary, ops, dtypes, layouts, palette, values, details.chance(0.15))


def _op_weights(
    vocabulary: Vocabulary, families: set[str], dtypes: frozenset[str], rounding: float
) -> dict[str, float]:
    members: dict[str, dict[str, float]] = {family: {} for family in _FAMILIES}
    for name, op in OPS.items():
        family = "write" if op.writes else op.family
        if family in families and op.dtypes & dtypes and (weight := vocabulary.weight(name)):
            members[family][name] = weight * (rounding if op.ulps else 1)
    totals = {family: sum(weights.values()) for family, weights in members.items()}
    return {
        name: _FAMILIES[family][1] * weight / totals[family]
        for family, weights in members.items()
        for name, weight in weights.items()
    }
