"""What the generator may use, as backends and users restrict it."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fusecheck.errors import UsageError
from fusecheck.ir.dtypes import ALL
from fusecheck.ops import OPS, USER_PREFIX
from fusecheck.ops.callees import aten_names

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
        "spellings",  # calls in other words than their records', such as dim=-1 or torch.split
    }
)


@dataclass(frozen=True)
class Switch:
    """A choice of one backend. All but autocast leave the right answer as it is."""

    # As a case's options hold it. A finding that needs it has the feature "option:" + name.
    name: str
    # The share of all cases that have it on. Slow runs try those with none, one at a time.
    share: float = 0.0
    # Its coverage label, if not "call:with " + name, and a layout trait without which it is idle.
    label: str = ""
    needs_layout: str = ""
    # Whether campaigns turn it on unasked.
    drawn: bool = True
    # A device on which they do so even if it is not `drawn`, since it acts only there.
    drawn_on: str = ""
    # The compiler's own setting, if that is not `name`, and the value that the switch gives it.
    option: str = ""
    value: bool = True
    # In place of those: entries for settings that are dictionaries, which switches share.
    entries: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)
    # The family of ops that it acts on. `share` is then of the cases that have such an op.
    needs_family: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "option", self.option or self.name)

    @classmethod
    def off(cls, option: str) -> Switch:
        """The switch against a setting that is on by default."""
        return cls(f"no_{option.rpartition('.')[2]}", option=option, value=False)


def settings_of(switches: Iterable[Switch], names: Collection[str]) -> dict[str, Any]:
    """What the named switches set. A name of another backend's sets nothing."""
    settings: dict[str, Any] = {}
    for switch in (switch for switch in switches if switch.name in names):
        merged = {key: {**settings.get(key, {}), **new} for key, new in switch.entries.items()}
        settings |= merged
        if not merged:
            settings[switch.option] = switch.value
    return settings


@dataclass(frozen=True)
class Vocabulary:
    """The ops, dtypes, layouts, switches and kinds of call that cases for a backend may have."""

    # Multiplies an op's own weight, or stands in for a weight of 0. Zero leaves the op out.
    weights: Mapping[str, float] = field(default_factory=dict)
    # None allows every op, also those registered later.
    ops: frozenset[str] | None = None
    dtypes: frozenset[str] = ALL
    layouts: frozenset[str] = frozenset(LAYOUTS)
    features: frozenset[str] = FEATURES
    switches: tuple[Switch, ...] = ()
    # The share of cases with symbolic sizes, if that is among the features.
    symbolic_share: float = 0.15
    # The share of a campaign's cases whose gradients are compared, where they have any.
    gradient_share: float = 0.0
    # The share of a slow run's cases that open with a shape for one kind of kernel.
    kernel_share: float = 0.1
    # Without autograd of its own, a backend gets the backward pass as an ordinary program.
    autograd: bool = True
    # Whether it takes any ATen op, so that slow runs can give it those that have no record.
    long_tail: bool = False
    # Whether slow runs give it regions, custom ops, sizes that depend on data and random ops.
    constructs: bool = False
    # Whether it can be made to draw eager's random numbers.
    eager_stream: bool = False
    # Whether programs may hold the ops that exist only on CUDA.
    cuda: bool = False
    # The ops without a record that were asked for, as in "aten.sort". Only seeds bring them.
    seeded_ops: frozenset[str] = frozenset()
    # Whether a call with new strides or offsets costs a whole compile.
    recompiles_for_layouts: bool = True
    # How many distinct sets of inputs a compiled program remembers, if it forgets older ones.
    input_cache_size: int = 0
    # Whether a compiled program may be called from several threads.
    thread_safe: bool = False
    # The longest program of a quick run.
    quick_max_ops: int = 12

    def weight(self, name: str) -> float:
        if (self.ops is not None and name not in self.ops) or OPS[name].cuda_only > self.cuda:
            return 0
        own = OPS[name].weight
        return self.weights[name] * (own or 1) if name in self.weights else own

    def allows(self, name: str) -> bool:
        """Whether a program may come to hold this op, though it may never be drawn."""
        if OPS[name].generic:
            return self.long_tail or OPS[name].spelling_of in self.seeded_ops
        if OPS[name].cuda_only and not self.cuda:
            return False
        return bool(self.weights.get(name, 1)) and (self.ops is None or name in self.ops)

    def on(self, device: str) -> Vocabulary:
        """With the switches drawn, and the ops allowed, that act only on this device."""
        switches = (replace(s, drawn=s.drawn or s.drawn_on == device) for s in self.switches)
        return replace(self, switches=tuple(switches), cuda=device == "cuda")

    def restricted(
        self,
        ops: Iterable[str] | None = None,
        dtypes: Iterable[object] | None = None,
        layouts: Iterable[str] | None = None,
    ) -> Vocabulary:
        """Keep only what is named. Raises UsageError for unknown names or if nothing is left."""
        result = self
        if ops is not None:
            asked = checked_names("op", ops, {*OPS, *(aten_names() if self.long_tail else ())})
            seeded = asked - OPS.keys()
            usable = {name for name in asked - seeded if self.allows(name)}
            weights = {name: 1.0 for name in usable if not OPS[name].weight}
            result = replace(
                result,
                # Where only seeds are asked for, any op may be put around them.
                ops=self.ops if asked == seeded and seeded else frozenset(usable),
                weights={**weights, **self.weights},
                long_tail=False,
                seeded_ops=seeded,
            )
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


def listed_spelling(name: str, known: Collection[str]) -> str:
    """`name` as `known` lists it, if it does. A user's op comes first, and "aten." is optional."""
    plain = name.lower().removeprefix("torch.")
    spellings = USER_PREFIX + plain, plain, f"aten.{plain}", plain.removeprefix("aten.")
    return next((spelling for spelling in spellings if spelling in known), name)


def checked_names(what: str, names: Iterable[object], known: Collection[str]) -> frozenset[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise UsageError(f"{what}s must be a list of names. Write [{names!r}].")
    asked = frozenset(listed_spelling(str(name), known) for name in names)
    for name in sorted(asked - set(known)):
        close = difflib.get_close_matches(name.lower().removeprefix("torch."), known, n=3)
        listed = sorted(each for each in known if not each.startswith("aten."))
        hint = f"Did you mean {' or '.join(close)}?" if close else f"Use: {', '.join(listed)}."
        raise UsageError(f"unknown {what} {name!r}. {hint}")
    return asked
