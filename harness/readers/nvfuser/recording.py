"""Stand-ins for the nvfuser modules, which record a definition instead of building it."""

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import torch

from fusecheck.eager.arguments import dtype_name
from fusecheck.readers.nvfuser.builder import NUMBER_DTYPES
from fusecheck.readers.nvfuser.declarations import tensor_keywords
from fusecheck.readers.nvfuser.pointwise import POINTWISE_ARITY
from fusecheck.readers.nvfuser.signatures import (
    REDUCTIONS,
    REQUIRED,
    RESULT_COUNTS,
    TRANSLATORS,
    bound,
    plain,
    result_rank,
    signature_of,
)
from fusecheck.readers.nvfuser.steps import DataType, Handle, Step

_MODULES = ("nvfuser", "nvfuser_direct")
_SUBMODULES = ("_C", "_C_DIRECT", "pytorch_utils")
_FORMER_OPS = {"view": "reshape", "tensor_sizes": "shape"}
_REWRITTEN_OPS = frozenset({"at", "add_alpha", "sub_alpha"})
# The legacy module took Python numbers here, and nvfuser_direct wants defined scalars.
_DEFINED_SCALARS = {"topk": "k", "select": "index", "scatter": "src"}


class UnknownOp(Exception):
    """The script called the op that this exception names, and no record covers it."""


def is_readable_op(op: str) -> bool:
    return op in {*TRANSLATORS, *POINTWISE_ARITY, *_FORMER_OPS, *_REWRITTEN_OPS}


@dataclass
class Recording:
    """What a script did. `execute` takes a definition, its inputs and its keyword options."""

    filename: str
    execute: Callable[[list[Step], list[Any], dict[str, Any]], list[torch.Tensor]]
    is_on_cpu: Callable[[torch.Tensor], bool]
    definitions: list[list[Step]] = field(default_factory=list)

    def script_line(self) -> int | None:
        frame = inspect.currentframe()
        while frame is not None and frame.f_code.co_filename != self.filename:
            frame = frame.f_back
        return None if frame is None else frame.f_lineno


@dataclass(frozen=True, eq=False)
class _Value(Handle):
    ops: "_Ops"

    @property
    def ndim(self) -> int | None:
        return self.rank

    def shape(self) -> Any:
        return self.ops.shape(self)

    def size(self, dim: int) -> Any:
        return self.ops.size(self, dim)


class _Ops:
    def __init__(self, fd: "RecordingDefinition") -> None:
        self._fd = fd

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("__"):
            raise AttributeError(op)
        if not is_readable_op(op):
            raise UnknownOp(op)
        return functools.partial(self._call, _FORMER_OPS.get(op, op))

    def at(self, arg: Sequence[Any], index: int) -> Any:
        return arg[index]

    def add_alpha(self, first: Any, second: Any, alpha: Any) -> Any:
        return self.add(first, self.mul(second, alpha))

    def sub_alpha(self, first: Any, second: Any, alpha: Any) -> Any:
        return self.sub(first, self.mul(second, alpha))

    def _call(self, op: str, /, *args: Any, **kwargs: Any) -> Any:
        operands, keywords = signature_of(op)
        if op in ("reshape", "squeeze"):
            # These once took the operand's own shape as their second argument.
            kwargs.pop("original_shape", None)
            if len(args) == 3 and isinstance(args[2], list | tuple):
                args = (args[0], args[2])
        if op in REDUCTIONS and len(args) == 2 and isinstance(args[-1], DataType):
            args, kwargs = args[:1], {**kwargs, "dtype": args[-1]}
        arguments = bound(f"fd.ops.{op}", operands | keywords, args, kwargs)
        arguments |= {k: bool(arguments[k]) for k in keywords if isinstance(keywords[k], bool)}
        rank = getattr(arguments.get("arg"), "rank", None)
        if isinstance(arguments.get("dims"), int):
            arguments["dims"] = [arguments["dims"]]
        elif op in REDUCTIONS and arguments["dims"] is None:
            arguments["dims"] = list(range(rank or 0))
        if (name := _DEFINED_SCALARS.get(op)) and not isinstance(arguments[name], Handle):
            arguments[name] = self._fd.define_scalar(arguments[name])
        count = (rank or 0) if op == "shape" else RESULT_COUNTS.get(op, 1)
        results = self._fd.record(
            op,
            [arguments[name] for name in operands],
            {name: arguments[name] for name in keywords if arguments[name] is not None},
            [result_rank(op, arguments)] * count,
        )
        return results if op == "shape" or count > 1 else results[0]


class RecordingDefinition:
    """FusionDefinition, legacy and direct at once."""

    recording: ClassVar[Recording]

    def __init__(self, *_cache_settings: Any, **_named_settings: Any) -> None:
        self.ops = _Ops(self)
        self._steps: list[Step] = []
        self._values = 0

    def __enter__(self) -> Self:
        self._steps, self._values = [], 0
        self.recording.definitions.append(self._steps)
        return self

    def __exit__(self, *_exception: object) -> None:
        return None

    def record(
        self, op: str, operands: list[Any], keywords: dict[str, Any], ranks: list[int | None]
    ) -> list[Handle]:
        results: list[Handle] = [
            _Value(f"{'S' if rank is None else 'T'}{self._values + i}", rank, self.ops)
            for i, rank in enumerate(ranks)
        ]
        self._values += len(results)
        line = self.recording.script_line()
        self._steps.append(Step(op, tuple(operands), keywords, tuple(results), line))
        return results

    def define_tensor(self, *args: Any, **kwargs: Any) -> Handle:
        keywords = tensor_keywords(args, kwargs)
        rank = len(keywords["sizes" if "sizes" in keywords else "shape"])
        return self.record("define_tensor", [], keywords, [rank])[0]

    def from_pytorch(self, tensor: torch.Tensor, static_sizes: bool = False) -> Handle:
        return self.define_tensor(
            sizes=tensor.shape,
            strides=tensor.stride(),
            dtype=_data_type(tensor.dtype),
            static_sizes=static_sizes,
            is_cpu=not tensor.ndim and self.recording.is_on_cpu(tensor),
        )

    def define_scalar(self, value: Any = None, dtype: DataType | None = None) -> Handle:
        if isinstance(value, DataType):
            value, dtype = None, value
        value = plain(value)
        dtype = plain(dtype) or DataType(NUMBER_DTYPES.get(type(value), "float64"))
        return self.record("define_scalar", [value], {"dtype": dtype}, [None])[0]

    define_constant = define_scalar

    def define_vector(self, values: Any = None, dtype: object = None, size: Any = None) -> Any:
        values = size if values is None else values
        if isinstance(values, int):
            return [self.define_scalar(None, DataType.Int) for _ in range(values)]
        return list(values)

    def add_output(self, *args: Any, **kwargs: Any) -> None:
        parameters = {"output": REQUIRED, "alias_input": None, "stride_order": None}
        output, alias, order = bound("fd.add_output", parameters, args, kwargs).values()
        if isinstance(alias, list):
            alias, order = None, alias
        if order:
            output = self.ops.stride_order(output, order)
        self.record("add_output", [output] if alias is None else [output, alias], {}, [])

    def execute(self, inputs: Sequence[Any], *_references: Any, **options: Any) -> Any:
        if not self._steps and hasattr(self, "definition"):
            with self:
                self.definition()
        # The legacy module takes a vector input as one list.
        flat = [x for item in inputs for x in (item if isinstance(item, list | tuple) else [item])]
        return self.recording.execute(self._steps, flat, options)

    validate = execute


def _data_type(dtype: torch.dtype) -> DataType:
    return DataType(dtype_name(dtype))


@contextlib.contextmanager
def recording_modules(recording: Recording) -> Iterator[dict[str, Any]]:
    """Puts the stand-ins in sys.modules, and yields their names for a script without imports."""
    names = {
        "FusionDefinition": type(
            "FusionDefinition", (RecordingDefinition,), {"recording": recording}
        ),
        "DataType": DataType,
        "Tensor": Handle,
        "TensorView": Handle,
        "Scalar": Handle,
        "Val": Handle,
        "torch_dtype_to_nvfuser_dtype": _data_type,
    }
    modules = {}
    for package in _MODULES:
        for name in (package, *(f"{package}.{child}" for child in _SUBMODULES)):
            modules[name] = types.ModuleType(name)
            vars(modules[name]).update(names)
        vars(modules[package]).update({c: modules[f"{package}.{c}"] for c in _SUBMODULES})
    before = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield names | {package: modules[package] for package in _MODULES}
    finally:
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(before)
