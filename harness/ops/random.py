"""Ops that draw random numbers. They have no rule: the oracle takes each draw as an input."""

from typing import Any

from fusecheck.ir.dtypes import FLOAT
from fusecheck.ops.record import Op

_MADE = "{shape}, dtype={dtype}, device=device"
_CHANCES = {"p": (0.5, 0.1, 0.25, 0.9)}


def _random(name: str, source: str, form: str, **more: Any) -> Op:
    more.setdefault("dtypes", FLOAT)
    return Op(name, source, "random", form, "", weight=0, **more)


def _like(name: str, source: str, **more: Any) -> Op:
    return _random(name, source, "draw_like", shape_operands=(0,), **more)


OPS = (
    _random("rand", f"torch.rand({_MADE})", "draw"),
    _random("randn", f"torch.randn({_MADE})", "draw"),
    _random(
        "randint",
        f"torch.randint({{low}}, {{high}}, {_MADE})",
        "draw",
        dtypes=frozenset({"int32", "int64"}),
    ),
    _like("rand_like", "torch.rand_like({0})", spelling_of="rand"),
    _like("randn_like", "torch.randn_like({0})", spelling_of="randn"),
    _like("bernoulli", "torch.empty_like({0}).bernoulli_({p})", floats=_CHANCES),
    _random("dropout", "torch.nn.functional.dropout({0}, {p})", "dropout", floats=_CHANCES),
)
