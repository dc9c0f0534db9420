"""Ops whose every output element depends on one element of each operand."""

from typing import Any

from fusecheck.ir.dtypes import (
    ALL,
    ARITHMETIC,
    BOOL,
    COMPLEX,
    FLOAT,
    FLOAT8,
    HALF,
    INT,
    ORDERED,
    REAL,
)
from fusecheck.ops.record import Domain, Op

# CUDA documents at most 6 ulp for the functions below and SLEEF at most 3.5.
LIBM_ULPS = 8
# A correct division may multiply by a rounded reciprocal; CUDA's rsqrt is within 2 ulp.
DIVISION_ULPS = 2
STAND_INS = ("neg", "add", "mul")

_NUMERIC = REAL | COMPLEX
_BITS = INT | BOOL
_TRUNCATED = 'torch.div({0}, {1}, rounding_mode="trunc")'
_FUNCTIONAL = "torch.nn.functional"


def _op(name: str, source: str, form: str, rule: str, dtypes: frozenset[str], **more: Any) -> Op:
    return Op(name, source, "pointwise", form, rule, dtypes, stand_ins=STAND_INS, **more)


def _unary(name: str, rule: str, dtypes: frozenset[str], **more: Any) -> Op:
    return _op(name, f"torch.{name}({{0}})", "unary", rule, dtypes, **more)


def _libm(name: str, domain: Domain = "any", rule: str = "monotone", ulps: int = LIBM_ULPS) -> Op:
    return _unary(name, rule, REAL, domain=domain, ulps=ulps, weight=0.4)


def _binary(name: str, rule: str, dtypes: frozenset[str], form: str = "binary", **more: Any) -> Op:
    return _op(name, f"torch.{name}({{0}}, {{1}})", form, rule, dtypes, **more)


def _infix(name: str, symbol: str, rule: str, dtypes: frozenset[str], **more: Any) -> Op:
    return _op(name, f"{{0}} {symbol} {{1}}", "binary", rule, dtypes, **more)


def _stored(name: str, source: str, dtypes: frozenset[str], **more: Any) -> Op:
    return _op(name, source, name, name, dtypes, promotes=False, **more)


_DIVIDES: dict[str, Any] = {"domain": "nonzero", "divides_integers": True, "weight": 0.5}

OPS = (
    _op("neg", "-{0}", "unary", "monotone", _NUMERIC, weight=3, may_overflow=True),
    _infix("add", "+", "arithmetic", ARITHMETIC, weight=10, may_overflow=True),
    _op("sub", "{0} - {1}", "either_order", "arithmetic", _NUMERIC, weight=4, may_overflow=True),
    _infix("mul", "*", "arithmetic", ARITHMETIC, weight=8, may_overflow=True),
    _op("clone", "{0}.clone()", "unary", "move", ALL, weight=4),
    _op("to", "{0}.to({dtype})", "cast", "cast", ORDERED | FLOAT8, weight=6, inverse="to"),
    _op("where", "torch.where({0}, {1}, {2})", "where", "where", ARITHMETIC, weight=5, masks=(0,)),
    _stored("masked_fill", "{0}.masked_fill({1}, {2})", ORDERED, masks=(1,), spelling_of="where"),
    _stored("copy", "{0}.clone().copy_({1})", ARITHMETIC, weight=0, shape_operands=(0,)),
    _unary("abs", "even", _NUMERIC, weight=2, may_overflow=True),
    _unary("square", "square", REAL, may_overflow=True),
    _unary("relu", "monotone", REAL),
    _unary("sign", "monotone", REAL, weight=0.5),
    *(_unary(name, "monotone", FLOAT, weight=0.5) for name in ("ceil", "floor", "round", "trunc")),
    _unary("frac", "frac", FLOAT, weight=0.5),
    _unary("signbit", "signbit", REAL, weight=0.3),
    *(
        _unary(name, "monotone", REAL, weight=0.2)
        for name in ("isfinite", "isinf", "isnan", "isneginf", "isposinf")
    ),
    _unary("isreal", "isreal", COMPLEX, weight=0.5),
    _unary("logical_not", "logical", ORDERED, weight=0.5),
    _op("bitwise_not", "~{0}", "unary", "exact", _BITS, weight=0.5),
    _libm("sqrt", "positive", ulps=DIVISION_ULPS),
    _libm("rsqrt", "positive", "rsqrt", DIVISION_ULPS),
    _libm("reciprocal", "nonzero", "pole_at_zero", DIVISION_ULPS),
    *(_libm(name, "small", "exponential") for name in ("exp", "exp2", "expm1", "sinh", "sigmoid")),
    *(_libm(name, "positive") for name in ("log", "log2", "log10", "log1p", "acosh")),
    *(_libm(name, "unit") for name in ("asin", "acos", "atanh", "erfinv")),
    *(_libm(name) for name in ("atan", "tanh", "asinh")),
    *(_libm(name, rule="wave") for name in ("sin", "cos")),
    _libm("erf", rule="erf"),
    _libm("erfc"),
    _libm("tan", rule="tan"),
    _libm("cosh", "small", "even"),
    _libm("lgamma", "positive", "lgamma"),
    _op("silu", _FUNCTIONAL + ".silu({0})", "unary", "silu", FLOAT, ulps=LIBM_ULPS, weight=0.5),
    _op("gelu", _FUNCTIONAL + ".gelu({0})", "unary", "gelu", FLOAT, ulps=LIBM_ULPS, weight=0.5),
    _infix("div", "/", "divide", REAL, domain="nonzero", ulps=DIVISION_ULPS, weight=2),
    _infix("floor_divide", "//", "exact", INT, **_DIVIDES),
    _op("div_trunc", _TRUNCATED, "binary", "exact", INT, **_DIVIDES),
    *(_binary(name, "modulo", REAL, **_DIVIDES) for name in ("fmod", "remainder")),
    _binary("pow", "power", REAL, "power", ulps=LIBM_ULPS, may_overflow=True),
    _binary("atan2", "atan2", FLOAT, "tensors", ulps=LIBM_ULPS, weight=0.4),
    _binary("nextafter", "nextafter", FLOAT - HALF, "twins", weight=0.2),
    *(
        _binary(name, "monotone", ORDERED, "tensors", spelling_of="maximum")
        for name in ("minimum", "maximum")
    ),
    _binary("gcd", "gcd", frozenset({"int32", "int64"}), "twins", weight=0.3, may_overflow=True),
    _binary("complex", "complex", FLOAT - HALF, "twins", weight=0.5),
    _infix("eq", "==", "equal", ARITHMETIC, weight=0.6),
    _infix("ne", "!=", "equal", ARITHMETIC, weight=0.6),
    *(
        _infix(name, symbol, "monotone", ORDERED, weight=0.6)
        for name, symbol in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="))
    ),
    *(_binary(n, "logical", ORDERED, "tensors", weight=0.4) for n in ("logical_and", "logical_or")),
    *(
        _infix(f"bitwise_{name}", symbol, "exact", _BITS, weight=0.5)
        for name, symbol in (("and", "&"), ("or", "|"), ("xor", "^"))
    ),
    *(
        _infix(f"bitwise_{name}_shift", symbol, "exact", INT, domain="shift", weight=0.4)
        for name, symbol in (("left", "<<"), ("right", ">>"))
    ),
    _op("lerp", "torch.lerp({0}, {1}, {2})", "lerp", "lerp", FLOAT, weight=0.5),
    _op("addcmul", "torch.addcmul({0}, {1}, {2})", "addcmul", "addcmul", FLOAT, weight=0.5),
    _op("clamp", "{0}.clamp({1}, {2})", "limits", "monotone", REAL),
    _op("threshold", "torch.threshold({0}, {1}, {2})", "limits", "threshold", REAL, weight=0.4),
    # Copies to eager; nvFuser takes them as hints to end a kernel or to choose a layout.
    _op("segment_set", "{0}.clone()", "unary", "move", ARITHMETIC, weight=0),
    _op(
        "stride_order",
        "{0}.permute({dims}).clone()",
        "permute",
        "move",
        ARITHMETIC,
        weight=0,
        permutes=True,
    ),
)
