"""Bounds for pointwise ops. The float rules take operands already cast to the op's dtype."""

import math
from collections.abc import Callable
from functools import partial

import torch

from fusecheck.ops.pointwise import DIVISION_ULPS
from fusecheck.oracle.bounds.interval import (
    Interval,
    absolute,
    any_of,
    around,
    choose,
    corners,
    forget,
    from_parts,
    hull,
    point,
)
from fusecheck.oracle.bounds.rounding import (
    approximated,
    arithmetic,
    converted,
    epsilon,
    quotient,
    rounded,
    widened,
    working_dtype,
)
from fusecheck.oracle.bounds.step import Rule, Step

# ATen's vectorised erf is a float32 polynomial with an absolute error of 1.5e-7.
_ERF_ABSOLUTE_ULPS = 4


def exact(step: Step, overflow_of: Callable[..., torch.Tensor] | None = None) -> Interval:
    """Eager's integer result wherever the operands are exact and `overflow_of` them fits."""
    masks = [x.inexact() for x in step.bounds if not x.is_point]
    dtype = step.result.dtype
    # C++ leaves 32-bit and 64-bit overflow undefined. Narrower types wrap by conversion.
    if step.op.may_overflow and dtype in (torch.int32, torch.int64):
        size = (overflow_of or step.apply)(*(x.lo.double() for x in step.bounds))
        masks.append(size.abs() >= torch.iinfo(dtype).max + 1.0)
    return forget(point(step.result), any_of(masks)) if masks else point(step.result)


def _finished(step: Step, x: Interval) -> Interval:
    return approximated(x, step.op.ulps, step.dtype) if step.op.ulps else x


def _constant(value: float, like: Interval) -> Interval:
    return point(like.lo.new_full((), value))


def _monotone(step: Step, *operands: Interval) -> Interval:
    return _finished(step, corners(step.apply, *operands))


def _even(step: Step, x: Interval) -> Interval:
    return _monotone(step, absolute(x))


def _pole_at_zero(step: Step, x: Interval, *, takes_root: bool = False) -> Interval:
    result = corners(step.apply, x)
    if takes_root and step.dtype != working_dtype(step.dtype):
        # Eager on the CPU rounds the square root to the half type before it divides.
        result = widened(result, epsilon(step.dtype) / 2)
    return forget(_finished(step, result), x.unsure_of_sign())


def _exponential(step: Step, x: Interval) -> Interval:
    # exp(x) may be taken as exp2(x * log2(e)), which rounds the argument.
    return _monotone(step, widened(x, epsilon(working_dtype(step.dtype))))


def _erf(step: Step, x: Interval) -> Interval:
    # Eager takes that polynomial for half types, and for float32 only where it lacks MKL.
    working = working_dtype(step.dtype)
    if step.dtype == working and (working == torch.float64 or torch.backends.mkl.is_available()):
        return _monotone(step, x)
    slack = _ERF_ABSOLUTE_ULPS * epsilon(working)
    return _finished(step, widened(corners(step.apply, x), 0, slack))


def _wave(step: Step, x: Interval) -> Interval:
    if x.is_point:
        return _monotone(step, x)
    ends = corners(step.apply, x)
    # Between the ends the curve strays from their chord by at most width**2 / 8.
    bulge = ((x.hi - x.lo) ** 2 / 8).nan_to_num(0, posinf=2)
    wide = Interval((ends.lo - bulge).clamp(min=-1), (ends.hi + bulge).clamp(max=1))
    return forget(_finished(step, wide), x.non_finite() & x.inexact())


def _tan(step: Step, x: Interval) -> Interval:
    crosses_pole = (x.hi - x.lo > 1) | (x.lo.tan() > x.hi.tan())
    return forget(_monotone(step, x), crosses_pole)


def _lgamma(step: Step, x: Interval) -> Interval:
    centre, radius = x.centre_and_radius()
    slope = torch.maximum(x.lo.digamma().abs(), x.hi.digamma().abs())
    # Near the zeros at 1 and 2 libraries promise only an absolute error.
    slack = slope * radius + step.op.ulps * epsilon(working_dtype(step.dtype))
    # Stirling's x * log(x) may overflow before x is subtracted.
    overflows = x.hi * x.hi.log() > torch.finfo(working_dtype(step.dtype)).max
    result = _finished(step, around(centre.lgamma(), slack))
    return forget(result, x.non_finite() | (x.lo <= 0) | overflows)


def _gated(step: Step, x: Interval, gate: Interval) -> Interval:
    """The product of `x` and its gate, which the library may flush to zero as oneDNN does."""
    return approximated(arithmetic("mul", x, gate, step.dtype), 0, step.dtype)


def _silu(step: Step, x: Interval) -> Interval:
    gate = corners(torch.sigmoid, widened(x, epsilon(working_dtype(step.dtype))))
    return _gated(step, x, _finished(step, gate))


def _gelu(step: Step, x: Interval) -> Interval:
    gate = corners(lambda v: (1 + torch.erf(v / math.sqrt(2))) / 2, x)
    slack = step.op.ulps * epsilon(working_dtype(step.dtype))
    result = _gated(step, x, rounded(widened(gate, 0, slack), step.dtype))
    # x * (1 + erf) may overflow before it is halved.
    return forget(result, x.magnitude() > torch.finfo(step.dtype).max / 4)


def _arithmetic(step: Step, a: Interval, b: Interval) -> Interval:
    return arithmetic(step.op.name, a, b, step.dtype)


def _square(step: Step, x: Interval) -> Interval:
    size = absolute(x)
    return arithmetic("mul", size, size, step.dtype)


def _divide(step: Step, a: Interval, b: Interval) -> Interval:
    return quotient(a, b, DIVISION_ULPS, step.dtype)


def _frac(step: Step, x: Interval) -> Interval:
    return forget(corners(step.apply, x), x.inexact() & (x.lo.trunc() != x.hi.trunc()))


def _modulo(step: Step, a: Interval, b: Interval) -> Interval:
    turns = corners(torch.div, a, b)
    jumps = (a.inexact() | b.inexact()) & (
        (turns.lo.floor() != turns.hi.floor()) | (turns.lo == turns.lo.floor()) | b.unsure_of_sign()
    )
    # Eager's vectorised fmod is undefined once the quotient overflows.
    overflows = turns.magnitude() > torch.finfo(working_dtype(step.dtype)).max / 4
    return forget(rounded(corners(step.apply, a, b), step.dtype), jumps | overflows)


def _power(step: Step, base: Interval, exponent: Interval) -> Interval:
    ends = corners(step.apply, base, exponent)
    counting = ~exponent.inexact() & (exponent.lo == exponent.lo.floor())
    near_zero = (base.lo <= 0) & (base.hi >= 0)
    result = Interval(
        torch.where(near_zero, ends.lo.clamp(max=0), ends.lo),
        torch.where(near_zero, ends.hi.clamp(min=0), ends.hi),
    )
    exponent_given = step.operands[1]
    in_two_steps = not torch.is_tensor(exponent_given) and exponent_given in (3, -2, -0.5)
    if in_two_steps and step.dtype == torch.bfloat16:
        # Eager on the CPU rounds the square, or the square root, to bfloat16 on the way.
        result = widened(result, epsilon(step.dtype) / 2)
    # Some exponents are computed as sqrt or rsqrt, which differ from pow at -0 and -inf.
    smooth = (counting & (exponent.lo > 0)) | (counting & ~near_zero) | (base.lo > 0)
    plain = ~base.inexact() & ~exponent.inexact() & base.lo.isfinite() & (base.lo < 0)
    # Only 1 ** NaN and NaN ** 0 are numbers, which no corner need show.
    may_be_one = exponent.lo.isnan() & base.inexact() & (base.lo <= 1) & (base.hi >= 1)
    may_be_one = may_be_one | (base.lo.isnan() & exponent.inexact() & exponent.unsure_of_sign())
    return forget(_finished(step, result), ~(smooth | plain | base.lo.isnan()) | may_be_one)


def _atan2(step: Step, y: Interval, x: Interval) -> Interval:
    on_the_cut = y.unsure_of_sign() & (x.lo <= 0)
    near_origin = (y.lo <= 0) & (y.hi >= 0) & x.unsure_of_sign()
    return forget(_monotone(step, y, x), on_the_cut | near_origin)


def _equal(step: Step, a: Interval, b: Interval) -> Interval:
    apart = (a.hi < b.lo) | (b.hi < a.lo) | a.lo.isnan() | b.lo.isnan()
    unsure = (a.inexact() | b.inexact()) & ~apart
    return forget(point(step.apply(a.lo, b.lo)), unsure)


def _signbit(step: Step, x: Interval) -> Interval:
    return forget(point(x.lo.signbit()), x.unsure_of_sign() | x.lo.isnan())


def _threshold(step: Step, x: Interval, limit: Interval, value: Interval) -> Interval:
    return select(corners(torch.le, x, limit), value, x)


def _lerp(step: Step, start: Interval, end: Interval, weight: Interval) -> Interval:
    dtype = step.dtype
    span = arithmetic("sub", end, start, dtype)
    forward = arithmetic("add", start, arithmetic("mul", weight, span, dtype), dtype)
    rest = arithmetic("sub", _constant(1, start), weight, dtype)
    return hull(forward, arithmetic("sub", end, arithmetic("mul", rest, span, dtype), dtype))


def _addcmul(step: Step, base: Interval, a: Interval, b: Interval) -> Interval:
    return arithmetic("add", base, arithmetic("mul", a, b, step.dtype), step.dtype)


def select(condition: Interval, yes: Interval, no: Interval) -> Interval:
    chosen = choose(condition.lo, yes, no)
    if condition.is_point:
        return chosen
    either = hull(chosen, choose(condition.hi, yes, no))
    return choose(condition.unknown(), either, chosen)


def _opaque(step: Step) -> Interval:
    """A user's op, of which nothing is known but its accuracy on exact operands."""
    dtype, ulps = step.result.dtype, step.op.ulps
    if not (dtype.is_floating_point or dtype.is_complex):
        return exact(step)
    operands = step.promoted()
    unsure = any_of(x.inexact() for x in operands)
    if dtype.is_floating_point and "float64" in step.op.dtypes:
        true = point(step.apply(*(x.lo for x in operands)))
        return forget(approximated(true, ulps, dtype) if ulps else rounded(true, dtype), unsure)
    # There may be no wider kernel to ask, and eager may err as far as the compiler, the other way.
    eager = point(step.result)
    if dtype.is_floating_point:
        return forget(approximated(eager, 2 * ulps + 1, dtype), unsure)
    slack = (2 * ulps + 1) * epsilon(dtype.to_real()) * eager.lo.abs()
    parts = (approximated(widened(part, 0, slack), 0, dtype.to_real()) for part in eager.parts())
    return forget(from_parts(*parts), unsure | eager.non_finite())


def _rounded_monotone(step: Step, *operands: Interval) -> Interval:
    result = corners(step.apply, *operands)
    return rounded(_finished(step, result), step.dtype) if result.lo.is_floating_point() else result


def _logical(step: Step) -> Interval:
    return corners(step.apply, *(converted(x, torch.bool) for x in step.bounds))


def _complex_rule(step: Step) -> Interval:
    """Complex ops, by their real and imaginary parts."""
    name, dtype = step.op.name, step.dtype.to_real()
    operands = step.promoted()
    (a, b), (c, d) = operands[0].parts(), operands[-1].parts()
    if name == "neg":
        return from_parts(corners(torch.neg, a), corners(torch.neg, b))
    if name == "isreal":
        return corners(torch.logical_not, converted(b, torch.bool))
    if name in ("eq", "ne"):
        combine = torch.logical_and if name == "eq" else torch.logical_or
        return corners(combine, _equal(step, a, c), _equal(step, b, d))
    # Libraries disagree on where a NaN or an infinity in one part spreads.
    wild = any_of(part.non_finite() for part in (a, b, c, d))
    if name == "abs":
        length = corners(torch.hypot, absolute(a), absolute(b))
        return forget(approximated(length, 2 * DIVISION_ULPS, dtype), wild)
    if name in ("add", "sub"):
        parts = arithmetic(name, a, c, dtype), arithmetic(name, b, d, dtype)
    elif name == "mul":
        ac, bd, ad, bc = (arithmetic("mul", *p, dtype) for p in ((a, c), (b, d), (a, d), (b, c)))
        parts = arithmetic("sub", ac, bd, dtype), arithmetic("add", ad, bc, dtype)
        wild = wild | any_of(part.non_finite() for part in parts)
    else:
        return forget(point(step.result), torch.ones_like(step.result, dtype=torch.bool))
    return forget(from_parts(*parts), wild)


def _by_dtype(float_rule: Callable[..., Interval]) -> Rule:
    def rule(step: Step) -> Interval:
        dtype = step.dtype
        if dtype.is_complex:
            return _complex_rule(step)
        return float_rule(step, *step.promoted()) if dtype.is_floating_point else exact(step)

    return rule


_FLOAT_RULES: dict[str, Callable[..., Interval]] = {
    "monotone": _monotone,
    "isreal": lambda step, x: point(step.result),
    "even": _even,
    "pole_at_zero": _pole_at_zero,
    "rsqrt": partial(_pole_at_zero, takes_root=True),
    "exponential": _exponential,
    "erf": _erf,
    "wave": _wave,
    "tan": _tan,
    "lgamma": _lgamma,
    "silu": _silu,
    "gelu": _gelu,
    "arithmetic": _arithmetic,
    "square": _square,
    "divide": _divide,
    "frac": _frac,
    "modulo": _modulo,
    "power": _power,
    "atan2": _atan2,
    "nextafter": lambda step, a, b: exact(step),
    "equal": _equal,
    "signbit": _signbit,
    "threshold": _threshold,
    "lerp": _lerp,
    "addcmul": _addcmul,
}

RULES: dict[str, Rule] = {
    **{name: _by_dtype(rule) for name, rule in _FLOAT_RULES.items()},
    "exact": exact,
    "gcd": lambda step: exact(step, lambda a, b: torch.maximum(a.abs(), b.abs())),
    "opaque": _opaque,
    "opaque_monotone": _by_dtype(_rounded_monotone),
    "logical": _logical,
    "cast": lambda step: step.operand(0),
    "complex": lambda step: from_parts(*step.bounds),
    "where": lambda step: select(step.bounds[0], step.operand(1), step.operand(2)),
    "masked_fill": lambda step: select(step.bounds[1], step.operand(2), step.operand(0)),
}
