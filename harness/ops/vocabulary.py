"""What the generator may use, as backends and users restrict it."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from fusecheck.errors import UsageError
from fusecheck.ir.dtypes import ALL
from fusecheck.ops import OPS

LAYOUTS = (
    "contiguous",
    "permuted",
    "channels-last",
    "gapped",
    "offset",
    "expanded",
    "size-1",
    "0-dim",
    "empty",
    "overlapping",
    "shared",
)

FEATURES = frozenset(
    {
        "numbers",  # Python numbers as inputs
        "cpu-scalars",  # 0-dim CPU tensors beside GPU tensors
        "shared-writes",  # writes to an input that shares its storage with another
        "any-view-writes",  # writes through views that have no functional inverse
        "symbolic-sizes",
    }
)


@dataclass(frozen=True)
class Vocabulary:
    # Multiplies an op's own weight, or stands in for a weight of 0. Zero leaves the op out.
    weights: Mapping[str, float] = field(default_factory=dict)
    # None allows every op, also those registered later.
    ops: frozenset[str] | None = None
    dtypes: frozenset[str] = ALL
    layouts: frozenset[str] = frozenset(LAYOUTS)
    features: frozenset[str] = FEATURES
    # Opt-in compiler switches that slow runs try.
    switches: tuple[str, ...] = ()
    # Whether a call with new sizes or strides costs far less than a compile.
    cheap_calls: bool = False
    # The longest program of a quick run.
    quick_max_ops: int = 12

    def weight(self, name: str) -> float:
        if self.ops is not None and name not in self.ops:
            return 0
        own = OPS[name].weight
        return self.weights[name] * (own or 1) if name in self.weights else own

    def restricted(
        self,
        ops: Iterable[str] | None = None,
        dtypes: Iterable[object] | None = None,
        layouts: Iterable[str] | None = None,
    ) -> Vocabulary:
        """Keep only what is named. Raises UsageError for unknown names or if nothing is left."""
        result = self
        if ops is not None:
            asked = checked_names("op", ops, OPS)
            usable = {name for name in asked if self.weights.get(name, 1)}
            usable &= asked if self.ops is None else self.ops
            weights = {name: 1.0 for name in usable if not OPS[name].weight}
            result = replace(result, ops=frozenset(usable), weights={**weights, **self.weights})
        if dtypes is not None:
            result = replace(result, dtypes=self.dtypes & checked_names("dtype", dtypes, ALL))
        if layouts is not None:
            result = replace(
                result, layouts=self.layouts & checked_names("layout", layouts, LAYOUTS)
            )
        if not result.layouts or not any(
            result.weight(name) and op.dtypes & result.dtypes for name, op in OPS.items()
        ):
            raise UsageError(
                "no program can be built from the ops, dtypes and layouts that are allowed and "
                "that the backend has. Allow more of them."
            )
        return result


def checked_names(what: str, names: Iterable[object], known: Collection[str]) -> frozenset[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise UsageError(f"{what}s must be a list of names. Write [{names!r}].")
    asked = frozenset(str(name).removeprefix("torch.") for name in names)
    for name in sorted(asked - set(known)):
        close = difflib.get_close_matches(name, known, n=3)
        hint = (
            f"Did you mean {' or '.join(close)}?" if close else f"Use: {', '.join(sorted(known))}."
        )
        raise UsageError(f"unknown {what} {name!r}. {hint}")
    return asked
