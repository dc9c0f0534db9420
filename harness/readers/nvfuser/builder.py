"""A program under construction, and nvFuser's rules for the dtypes of its values."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fusecheck.eager.arguments import dtype_name, torch_dtype
from fusecheck.eager.execute import run_node
from fusecheck.ir.case import Attribute, Node, Operand, make_node
from fusecheck.ir.dtypes import HALF, ITEM_SIZES
from fusecheck.readers.nvfuser.steps import DataType, Unreadable

NUMBER_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
BOOLEAN, INTEGER, FLOATING, COMPLEX = range(4)


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    meta: torch.Tensor
    # nvFuser keeps reduced axes, so a full reduction does not promote as a 0-dim tensor does.
    reduced: bool = False
    # For the result of a pad, its operand.
    unpadded: "Tensor | None" = None

    @property
    def dtype(self) -> str:
        return dtype_name(self.meta.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.meta.shape)

    @property
    def rank(self) -> int:
        return self.meta.ndim

    def axis(self, dim: int) -> int:
        if not -self.rank <= dim < self.rank:
            raise Unreadable(f"axis {dim} does not exist in shape {self.shape}. Mend the axis.")
        return dim % self.rank


@dataclass(frozen=True)
class Scalar:
    value: Any
    dtype: str
    # The input that holds it, if it is one.
    name: str = ""
    # The tensor and axis that it is the size of, if it is one.
    size_of: tuple[Tensor, int] | None = None


Value = Tensor | Scalar


def as_value(argument: Any) -> Value:
    if isinstance(argument, Tensor | Scalar):
        return argument
    if type(argument) not in NUMBER_DTYPES:
        raise Unreadable("an operand is neither a tensor nor a number. Check the arguments.")
    return Scalar(argument, NUMBER_DTYPES[type(argument)])


def integer(argument: Any) -> int:
    value = as_value(argument)
    if not isinstance(value, Scalar) or category(value.dtype) != INTEGER:
        raise Unreadable("a size or position is not an integer. Check the arguments.")
    return int(value.value)


def tensor_dtype(dtype: DataType) -> str:
    if dtype.torch_name not in ITEM_SIZES:
        raise Unreadable(
            f"tensors of DataType.{dtype.name} cannot be read. Try the script with another dtype."
        )
    return dtype.torch_name


def category(dtype: str) -> int:
    if dtype == "bool":
        return BOOLEAN
    return COMPLEX if "complex" in dtype else FLOATING if "float" in dtype else INTEGER


def number_as(value: Any, dtype: str) -> Any:
    kind = category(dtype)
    return list(NUMBER_DTYPES)[kind](value if kind in (BOOLEAN, COMPLEX) else value.real)


def common_dtype(operands: Sequence[Value]) -> str:
    """The promoted dtype: as in eager, except that a scalar counts with its own dtype."""
    tensors = [o for o in operands if isinstance(o, Tensor)]
    scalars = [o.dtype for o in operands if isinstance(o, Scalar)]
    groups = (
        ["float32" if dtype in HALF else dtype for dtype in scalars],
        [t.dtype for t in tensors if not (t.rank or t.reduced)],
        [t.dtype for t in tensors if t.rank or t.reduced],
    )
    weakest_first = [functools.reduce(_promoted, group) for group in groups if group]
    return functools.reduce(_combined, weakest_first)


def _promoted(first: str, second: str) -> str:
    return dtype_name(torch.promote_types(torch_dtype(first), torch_dtype(second)))


def _combined(weak: str, strong: str) -> str:
    if category(strong) >= category(weak):
        return strong
    return _promoted(strong, "complex64") if category(strong) == FLOATING else weak


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.tensors: dict[str, Tensor] = {}
        # What a user should know about a value, if the results depend on it.
        self.caveats: dict[str, str] = {}

    def add_input(self, name: str, meta: torch.Tensor) -> Tensor:
        self.tensors[name] = Tensor(name, meta)
        return self.tensors[name]

    def emit(self, op: str, *operands: Value, **attrs: Attribute) -> Tensor:
        args: list[Operand] = [
            o.name if isinstance(o, Tensor) else o.name or o.value for o in operands
        ]
        node = make_node(f"t{len(self.nodes)}", op, *args, **attrs)
        data = [o.meta if isinstance(o, Tensor) else o.value for o in operands]
        result = Tensor(node.target, run_node(node, data, "meta"))
        if result.dtype not in ITEM_SIZES:
            raise Unreadable(f"{result.dtype} cannot be read. Try the script with another dtype.")
        self.nodes.append(node)
        self.tensors[node.target] = result
        return result

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        if tensor.dtype == dtype:
            return tensor
        if category(tensor.dtype) == COMPLEX and category(dtype) in (INTEGER, FLOATING):
            return self.cast(self.emit("real", tensor), dtype)
        return self.emit("to", tensor, dtype=dtype)

    def converted(self, value: Value, dtype: str) -> Value:
        """`value` in `dtype`. A scalar stays a number where eager has one of its kind."""
        if isinstance(value, Tensor):
            return self.cast(value, dtype)
        if category(value.dtype) == COMPLEX:
            return self.filled((), value, dtype)
        if value.name and category(value.dtype) <= category(dtype):
            return value
        number = number_as(value.value, "float64" if category(dtype) == COMPLEX else dtype)
        if category(dtype) == FLOATING and abs(number) > torch.finfo(torch_dtype(dtype)).max:
            # Eager refuses a fill value that overflows, and nvFuser rounds it.
            number = torch.tensor(number, dtype=torch.float64).to(torch_dtype(dtype)).item()
        return Scalar(number, dtype)

    def filled(self, shape: tuple[int, ...], scalar: Scalar, dtype: str) -> Tensor:
        if category(dtype) == COMPLEX:
            parts = (Scalar(part, "float64") for part in (scalar.value.real, scalar.value.imag))
            real, imaginary = (self.filled(shape, part, "float32") for part in parts)
            return self.cast(self.emit("complex", real, imaginary), dtype)
        if category(scalar.dtype) == COMPLEX:
            scalar = Scalar(number_as(scalar.value, dtype), dtype)
        return self.emit("full", self.converted(scalar, dtype), shape=shape, dtype=dtype)

    def as_tensor(self, value: Value, dtype: str) -> Tensor:
        if isinstance(value, Tensor):
            return self.cast(value, dtype)
        return self.filled((), value, dtype)
