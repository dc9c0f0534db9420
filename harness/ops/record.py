"""The record that describes one op to the generator, the oracle and the printer."""

import functools
import string
from dataclasses import dataclass
from typing import Literal

from fusecheck.ir import dtypes as dt

Family = Literal["pointwise", "reduction", "scan", "view", "movement", "index", "factory", "matmul"]
# Where the last operand should lie, so that results are defined and NaN stays rare.
Domain = Literal["any", "positive", "unit", "small", "nonzero", "shift"]


@dataclass(frozen=True)
class Op:
    name: str
    # PyTorch source. {0} is the first operand, {all} every operand, {dim} an attribute, and {at}
    # a subscript built from the attributes dim and either index or start, stop and step.
    source: str
    family: Family
    # How the generator draws operands and attributes: a key of strategies.forms.FORMS.
    form: str
    # How the oracle bounds the result: a key of oracle.rules.RULES.
    rule: str
    dtypes: frozenset[str] = dt.ALL
    domain: Domain = "any"
    # Error allowed to a maths library, in units of the last place of the type it computes in.
    ulps: int = 0
    # Positions of the operands that hold indices.
    indices: tuple[int, ...] = ()
    # For an in-place op, the op that returns what this one stores.
    functional: str = ""
    # Share within its family. An op of weight 0 is generated only for a backend that asks for it.
    weight: float = 1.0

    @property
    def writes(self) -> bool:
        return bool(self.functional)

    @functools.cached_property
    def fields(self) -> frozenset[str]:
        return frozenset(name for _, name, _, _ in string.Formatter().parse(self.source) if name)

    @property
    def arity(self) -> int | None:
        """The number of operands, or None for any number."""
        return None if "all" in self.fields else sum(name.isdigit() for name in self.fields)

    @property
    def attributes(self) -> frozenset[str]:
        names = {name for name in self.fields if not name.isdigit()} - {"all", "at"}
        if "at" in self.fields:
            names |= {"dim", "index"} if self.form == "select" else {"dim", "start", "stop", "step"}
        return frozenset(names)
