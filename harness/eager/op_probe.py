"""Trying a user's op on small tensors, to see that it is what the oracle takes it for."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import storage_id, torch_dtype
from fusecheck.eager.aten import EagerMode
from fusecheck.eager.execute import run_source
from fusecheck.errors import UsageError
from fusecheck.ops.record import Op

# Two unequal axes, so that work along either shows.
_SHAPE = (6, 10)
_PICKED = 37
# The vector loop and the tail of one kernel may round differently.
_TOLERANCE = 2**-6
# Python and autograd add these round an op, and they compute nothing.
_BOOKKEEPING = frozenset({"alias", "detach", "lift_fresh", "scalar_tensor"})


class _Unfit(Exception):
    """The source runs, and is not one pure pointwise op."""


class _OpNames(EagerMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.names: list[str] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := op.overloadpacket.__name__) not in _BOOKKEEPING:
            self.names.append(name)
        return op(*args, **(kwargs or {}))


def working_dtypes(op: Op) -> frozenset[str]:
    """Those of its dtypes that `op` runs in. Raises UsageError if there is none, or it is unfit."""
    # No program has such names, so a source cannot lean on a name that happens to be defined.
    names = [f"_operand{position}" for position in range(op.arity or 0)]
    text = f"def op({', '.join(names)}): return {op.source.format(*names)}"
    function = run_source(text, "cpu")["op"]
    working = set()
    for dtype in sorted(op.dtypes):
        try:
            with torch.random.fork_rng(devices=[]):
                _probe(function, [_operand(op, dtype, seed) for seed in range(len(names))])
        except _Unfit as unfit:
            raise UsageError(f"the source of {op.name} {unfit}") from None
        except Exception as error:
            # A GPU-only kernel cannot be tried here, since importing must take no CUDA context.
            if isinstance(error, RuntimeError) and "cuda" in str(error).lower():
                return op.dtypes
            problem = f"{type(error).__name__}: {error}".partition("\n")[0]
        else:
            working.add(dtype)
    if not working:
        raise UsageError(
            f"the source of {op.name} does not work on {dtype} tensors: {problem}. It may use "
            "its operands and `torch`."
        )
    return frozenset(working)


def _operand(op: Op, dtype: str, seed: int) -> Tensor:
    """Never zero unless it is bool, since integers cannot be divided by that."""
    generator = torch.Generator().manual_seed(seed)
    sizes, coins = torch.rand(2, *_SHAPE, generator=generator, device="cpu").unbind()
    if dtype == "bool":
        return coins < 0.5
    kind = torch_dtype(dtype)
    values: Tensor = 1 + 3 * sizes
    if kind.is_floating_point and op.domain not in ("positive", "nonzero"):
        values = torch.where(coins < 0.5, -values, values) / (4 if op.domain == "unit" else 1)
    return values.to(kind)


def _probe(function: Callable[..., Any], originals: list[Tensor]) -> None:
    operands = [x.clone() for x in originals]
    with _OpNames() as ops:
        result = function(*operands)
    if not isinstance(result, Tensor) or result.shape != _SHAPE:
        raise _Unfit("must give one tensor of its operands' shape. Register a pointwise op.")
    if storage_id(result) in map(storage_id, operands) or not all(
        map(torch.equal, operands, originals)
    ):
        raise _Unfit("writes or returns an operand. Use the op's form that gives a new tensor.")
    if len(ops.names) > 1:
        raise _Unfit(
            f"runs {len(ops.names)} torch ops ({', '.join(ops.names)}), and a compiler may round "
            "between them or not. Register each op alone, and the generator will combine them."
        )
    if not _close(function(*operands), result, 0):
        raise _Unfit("gives different results for the same operands. Random ops cannot be tested.")
    if not _is_pointwise(function, operands, result):
        raise _Unfit(
            "is not pointwise: an element's result depends on its place or on other elements. "
            "Other kinds of op must be built in."
        )


def _is_pointwise(function: Callable[..., Any], operands: list[Tensor], result: Tensor) -> bool:
    """Some elements, shuffled into another shape, must keep their results."""
    generator = torch.Generator().manual_seed(0)
    picked = torch.randperm(result.numel(), generator=generator, device="cpu")[:_PICKED]
    try:
        moved = function(*(x.flatten()[picked] for x in operands))
    except (RuntimeError, IndexError, ValueError):
        return False
    return _close(moved, result.flatten()[picked], _TOLERANCE)


def _close(got: Tensor, wanted: Tensor, tolerance: float) -> bool:
    return got.shape == wanted.shape and torch.allclose(
        got, wanted, tolerance, tolerance**2, equal_nan=True
    )
