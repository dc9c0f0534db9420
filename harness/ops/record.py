"""The record that describes one op to the generator, the oracle and the printer."""

import functools
import string
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fusecheck.ir import dtypes as dt

Family = Literal[
    "pointwise",
    "reduction",
    "scan",
    "view",
    "movement",
    "index",
    "factory",
    "matmul",
    "layer",
    "generic",
    "region",
    "custom",
    "dynamic",
    "random",
]
# What only a compiler of whole PyTorch programs takes: control flow, opaque calls, sizes that
# depend on data, and random numbers.
CONSTRUCTS: tuple[Family, ...] = ("region", "custom", "dynamic", "random")
# Where the last operand should lie, so that results are defined and NaN stays rare.
Domain = Literal["any", "positive", "unit", "small", "nonzero", "shift"]
AttributeType = Literal[
    "axis", "integer", "optional integer", "integers", "flag", "float", "choice", "dtype"
]

# An attribute has the same type in every op. Any other holds an integer, or is in `floats`
# or `choices`.
ATTRIBUTE_TYPES: dict[str, AttributeType] = {
    **dict.fromkeys(("dim", "dim0", "dim1"), "axis"),
    **dict.fromkeys(("dims", "shape", "strides", "widths", "counts"), "integers"),
    **dict.fromkeys(("kernel", "stride", "padding", "dilation", "output_size"), "integers"),
    **dict.fromkeys(("keepdim", "largest", "descending", "is_causal", "reverse"), "flag"),
    **dict.fromkeys(("ceil_mode", "count_include_pad", "align_corners"), "flag"),
    **dict.fromkeys(("stop", "most"), "optional integer"),
    "dtype": "dtype",
}
# The attributes that each kind of subscript is built from.
SUBSCRIPTS = {"window": ("dim", "start", "stop", "step"), "position": ("dim", "index")}

# Adds a node as emit(op, *operands, **attributes), and returns the name of its result.
Emit = Callable[..., str]


class Described(NamedTuple):
    """A tensor operand as a decomposition sees it. It has no sizes, which differ between calls."""

    name: str
    dtype: str
    rank: int


@dataclass(frozen=True)
class Op:
    name: str
    # PyTorch source. {0} is the first operand, {all} every operand, {dim} an attribute, and
    # {window} or {position} a subscript.
    source: str
    family: Family
    # How the generator draws operands and attributes: a function in strategies/*_forms.py.
    form: str
    # How the oracle bounds the result: a key of oracle.bounds.rules.RULES. Empty for a composite.
    rule: str
    dtypes: frozenset[str] = dt.ARITHMETIC
    domain: Domain = "any"
    # Error allowed to a maths library, in units of the last place of the type it computes in.
    ulps: int = 0
    # Share within its family. An op of weight 0 is generated only for a backend that asks for it.
    weight: float = 1.0
    results: int = 1
    # Its float attributes, each with the values that the generator draws.
    floats: Mapping[str, tuple[float, ...]] = field(default_factory=dict, compare=False)
    # Its attributes that hold a word, each with all the words that it may hold.
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)
    # How many of its last operands may be left out. The source gives each of those by keyword.
    optional: int = 0
    # For a composite op: given an Emit, its operands and its attributes, it emits ops that are not
    # composite. It returns the results, and then the new contents of the operands in `updates`.
    # Bounds and lowerings come from those ops.
    decomposition: Callable[..., tuple[str, ...]] | None = None
    # The positions of the operands that a composite op writes.
    updates: tuple[int, ...] = ()
    # For a composite whose formula may be rearranged: the backward error that covers this. Its
    # parts are bounded as if each float operand were off by so many units in the last place.
    operand_ulps: int = 0
    # The positions of the operands that autograd refuses to differentiate it by.
    undifferentiated: tuple[int, ...] = ()
    # Whether eager has no CUDA kernel for it.
    cpu_only: bool = False
    cuda_only: bool = False
    # Whether it is a generic node's, whose call is in the node.
    generic: bool = False
    # For a region: what each of its bodies is called. Its `source` only names its attributes, and
    # `optional` counts bodies.
    bodies: tuple[str, ...] = ()
    # Whether its bodies may hold regions and random ops.
    nests: bool = False
    # The positions of the operands whose data decides the size of its result.
    sizing: tuple[int, ...] = ()

    # Positions of the operands that hold indices, that hold masks, and that give only a shape.
    indices: tuple[int, ...] = ()
    masks: tuple[int, ...] = ()
    shape_operands: tuple[int, ...] = ()
    # The axis that its index runs along, unless the attribute `dim` names it.
    indexed_axis: int = 0
    # Whether its index has one axis whatever the tensor's rank, and whether it must not repeat.
    vector_index: bool = False
    distinct_indices: bool = False
    # Whether its result holds positions along an axis of its operand.
    gives_indices: bool = False

    # For an in-place op, the op that returns what this one stores.
    functional: str = ""
    # For an op that may return a view, the op that carries a write to the view back to its base.
    inverse: str = ""
    # For such an inverse that replaces a part of its first operand, the view that gives the part.
    scatters_into: str = ""
    # The op that this one is to a compiler, and so in a finding's features.
    spelling_of: str = ""
    # The plain ops that shrinking tries in its place, the plainest first.
    stand_ins: tuple[str, ...] = ()
    # A registered op's name in a backend that does not take PyTorch source.
    backend_names: Mapping[str, str] = field(default_factory=dict, compare=False)

    # What it does to axes: reorders them, stretches them, regroups them, or adds one at `dim`.
    permutes: bool = False
    broadcasts: bool = False
    reshapes: bool = False
    inserts_axis: bool = False
    # How many of its operand's last axes a layer slides over.
    spatial_axes: int = 0
    # Integer attributes that count axes, though their names do not say so.
    axis_attributes: tuple[str, ...] = ()
    # Whether its result depends on where its operand lies in memory, or on the operand's bits.
    reads_storage: bool = False
    reads_bits: bool = False
    # Whether an elementwise op's result takes the promoted dtype of its operands.
    promotes: bool = True
    # Whether it takes the product along an axis, which soon leaves the range of a dtype.
    multiplies: bool = False
    # What C++ leaves undefined for integers: a result that overflows, and a zero divisor.
    may_overflow: bool = False
    divides_integers: bool = False

    @property
    def is_view(self) -> bool:
        return self.family == "view"

    @property
    def is_construct(self) -> bool:
        return self.family in CONSTRUCTS

    @property
    def is_random(self) -> bool:
        return self.family == "random"

    @property
    def elementwise(self) -> bool:
        return self.family == "pointwise"

    @property
    def reduces(self) -> bool:
        return self.family == "reduction"

    @property
    def scans(self) -> bool:
        return self.family == "scan"

    @property
    def moves(self) -> bool:
        """Whether each element of its result is a copy of an operand's."""
        return self.rule == "move"

    @property
    def selects(self) -> bool:
        """Whether each element of its result is one operand's, though perhaps in another dtype."""
        return bool(self.masks) or self.rule in ("cast", "copy")

    @property
    def writes(self) -> bool:
        """Whether it is the in-place twin of another op."""
        return bool(self.functional)

    @property
    def written_operand(self) -> int | tuple[int, ...] | None:
        """As its nodes hold it."""
        return 0 if self.writes else self.updates or None

    @functools.cached_property
    def fields(self) -> frozenset[str]:
        return frozenset(name for _, name, _, _ in string.Formatter().parse(self.source) if name)

    @property
    def arity(self) -> int | None:
        """The number of operands with the optional ones, or None for any number."""
        return None if "all" in self.fields else sum(name.isdigit() for name in self.fields)

    @property
    def attributes(self) -> frozenset[str]:
        fields = (name for name in self.fields if not name.isdigit() and name != "all")
        return frozenset(key for name in fields for key in SUBSCRIPTS.get(name, (name,)))

    def attribute_type(self, name: str) -> AttributeType:
        if name in self.choices:
            return "choice"
        return "float" if name in self.floats else ATTRIBUTE_TYPES.get(name, "integer")
