"""nvFuser's pointwise ops as records, with its promotion written out as casts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from fusecheck.eager.arguments import dtype_name, torch_dtype
from fusecheck.eager.execute import run_node
from fusecheck.ir.case import make_node
from fusecheck.ir.dtypes import HALF
from fusecheck.readers.nvfuser.builder import (
    COMPLEX,
    FLOATING,
    Builder,
    Scalar,
    Tensor,
    Value,
    as_value,
    category,
    common_dtype,
    number_as,
    tensor_dtype,
)
from fusecheck.readers.nvfuser.steps import DataType

_KEEP_DTYPE = (
    "abs bitwise_not ceil floor frac imag isfinite isinf isnan isneginf isposinf isreal real relu "
    "round segment_set set sign silu trunc"
)
_MAKE_FLOAT = (
    "acos acosh asin asinh atan atanh cos cosh erf erfc erfinv exp exp2 expm1 lgamma log log10 "
    "log1p log2 reciprocal rsqrt sigmoid sin sinh sqrt tan tanh"
)
_INFIX = (
    "add sub mul div truediv eq ne lt le gt ge bitwise_and bitwise_or bitwise_xor "
    "bitwise_left_shift bitwise_right_shift"
)
_TENSORS_ONLY = "atan2 nextafter minimum maximum gcd complex logical_and logical_or"

POINTWISE_ARITY = {
    **dict.fromkeys(f"{_KEEP_DTYPE} {_MAKE_FLOAT} neg signbit logical_not".split(), 1),
    **dict.fromkeys(f"{_INFIX} {_TENSORS_ONLY} pow fmod mod remainder".split(), 2),
    **dict.fromkeys(("where", "lerp", "clamp", "threshold"), 3),
    "addcmul": 4,
}

_RECORDS = {"set": "clone", "truediv": "div", "mod": "fmod"}
# The operands that eager does not take as numbers.
_TENSOR_POSITIONS = {
    **dict.fromkeys([*_TENSORS_ONLY.split(), "lerp"], (0, 1)),
    **dict.fromkeys(("fmod", "remainder", "div_trunc"), (0,)),
    "addcmul": (0, 1, 2),
}


def pointwise(builder: Builder, op: str, arguments: Sequence[Any]) -> Value:
    if op in ("clamp", "threshold"):
        return _limited(builder, op, *arguments)
    operands = [as_value(argument) for argument in arguments]
    if op == "where":
        return _where(builder, *operands)
    if op == "addcmul":
        *operands, factor = operands
        dtype = _computed_in(op, operands)
        if factor != Scalar(1, factor.dtype):
            operands[2] = _apply(builder, "mul", [operands[2], factor], dtype)
        return _apply(builder, op, operands, dtype)
    dtype = _computed_in(op, operands)
    record = _RECORDS.get(op, op)
    if op == "div" and category(dtype) < FLOATING:
        record = "div_trunc"
    elif op == "real" and category(dtype) != COMPLEX:
        record = "clone"
    elif op == "lerp":
        # A scalar end point is not narrowed, and here it counts as much as a tensor does.
        ends = [o.dtype for o in operands[:2] if isinstance(o, Scalar)]
        dtype = "float64" if "float64" in ends and category(dtype) == FLOATING else dtype
    elif op == "pow" and dtype == "bool":
        return cast(builder, _apply(builder, record, operands, "int64"), dtype=DataType.Bool)
    return _apply(builder, record, operands, dtype)


def cast(builder: Builder, arg: Any, *, dtype: DataType) -> Value:
    value = as_value(arg)
    if isinstance(value, Tensor):
        return replace(builder.cast(value, tensor_dtype(dtype)), reduced=False)
    name = dtype.torch_name
    if name == value.dtype:
        return value
    return Scalar(_number_tensor(value, name).item(), name)


def _computed_in(op: str, operands: Sequence[Value]) -> str:
    if op.startswith("logical_"):
        return "bool"
    if op in _KEEP_DTYPE.split():
        return operands[0].dtype
    dtype = common_dtype(operands)
    makes_float = op in ("truediv", "atan2", *_MAKE_FLOAT.split())
    return "float32" if dtype in HALF or (makes_float and category(dtype) < FLOATING) else dtype


def _apply(builder: Builder, record: str, operands: Sequence[Value], dtype: str) -> Value:
    scalars = [operand for operand in operands if isinstance(operand, Scalar)]
    if len(scalars) == len(operands):
        node = make_node("folded", record, *["operand"] * len(scalars))
        result = run_node(node, [_number_tensor(scalar, dtype) for scalar in scalars], "cpu")
        return Scalar(result.item(), dtype_name(result.dtype))
    tensors = _TENSOR_POSITIONS.get(record, ())
    converted = [
        builder.as_tensor(operand, dtype) if i in tensors else builder.converted(operand, dtype)
        for i, operand in enumerate(operands)
    ]
    return builder.emit(record, *converted)


def _number_tensor(scalar: Scalar, dtype: str) -> torch.Tensor:
    return torch.tensor(number_as(scalar.value, dtype), dtype=torch_dtype(dtype))


def _where(builder: Builder, condition: Value, first: Value, second: Value) -> Value:
    dtype = common_dtype([first, second])
    if isinstance(first, Scalar) and isinstance(second, Scalar):
        if isinstance(condition, Scalar):
            return Scalar(number_as((first if condition.value else second).value, dtype), dtype)
        first = builder.as_tensor(first, dtype)
    branches = (builder.converted(branch, dtype) for branch in (first, second))
    return builder.emit("where", builder.as_tensor(condition, "bool"), *branches)


def _limited(builder: Builder, op: str, argument: Any, first: Any, second: Any) -> Value:
    value = as_value(argument)
    if op == "clamp" and (first is None or second is None):
        floating = category(value.dtype) == FLOATING
        most = torch.inf if floating else torch.iinfo(torch_dtype(value.dtype)).max
        first = -most - (not floating) if first is None else first
        second = most if second is None else second
    return _apply(builder, op, [value, as_value(first), as_value(second)], value.dtype)
