"""Recording a PyTorch function as it runs.

A call is recorded as our own ops, where there is a spelling for its name. Any other call is left
to decompose into ATen ops, which are looked up in the same table. What that lacks becomes a generic
node.
"""

import contextlib
import inspect
import sys
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode

from fusecheck.eager.arguments import storage_id
from fusecheck.eager.aten import UNINITIALISED, EagerMode, may_be_random
from fusecheck.eager.tracing import (  # noqa: F401  Importing them fills SPELLINGS.
    movement,
    pointwise,
    reductions,
    views,
)
from fusecheck.eager.tracing.generic import record_generic, without_gradient_paths
from fusecheck.eager.tracing.inputs import Untraceable
from fusecheck.eager.tracing.interception import intercepting, unobserved
from fusecheck.eager.tracing.recorder import SPELLINGS, Declined, Recorder, Spelling
from fusecheck.eager.tracing.regions import Regions
from fusecheck.eager.tracing.spelled import SpelledCall, callee_name, given_keywords, is_operator
from fusecheck.eager.tracing.unforeseen import Item, record_draw, record_sized
from fusecheck.ops import BUILT_IN_OPS, OPS

# spelled: the user's own calls stay as they are, in generic nodes.
# python: from the user's own calls, which autograd cannot follow. aten: from ATen's calls.
# verbatim: every ATen op that computes stays as it is, in a generic node.
# decomposed: as aten, but an op without a spelling takes torch's decomposition, if it has one.
Level = Literal["spelled", "python", "aten", "verbatim", "decomposed"]

_SYNONYMS = {
    "__and__": "bitwise_and",
    "__or__": "bitwise_or",
    "__xor__": "bitwise_xor",
    "__invert__": "bitwise_not",
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "__floordiv__": "floor_divide",
    "__truediv__": "div",
    "__div__": "div",
    "__mod__": "remainder",
    "__pow__": "pow",
    "__sub__": "sub",
    "_softmax": "softmax",
    "_log_softmax": "log_softmax",
    "view_as": "reshape_as",
}
# Keywords that change nothing on one device, or nothing at this value.
_PLACEMENT = frozenset({"device", "layout", "pin_memory", "non_blocking"})
_DEFAULTS = {"memory_format": torch.preserve_format, "requires_grad": False, "out": None}
_READS_DATA = frozenset({"tolist", "numpy", "__array__"})
_PLUMBING = frozenset({"copy_", "_to_copy", "_unsafe_view", "fill_", "zero_", "lift_fresh"})
# Their first two arguments come in the other order from the function of the same name.
_SWAPPED_METHODS = (Tensor.where,)


class Tracing(contextlib.ExitStack):
    """Records what runs within it. Raises Untraceable, or InvalidCase for an undefined result."""

    def __init__(self, recorder: Recorder, level: Level) -> None:
        super().__init__()
        self._aten = _AtenCalls(recorder, level)
        # The other levels give the pieces that bound a long program, for which constants are best.
        recorder.keeps_sizes = recorder.takes_inputs and level in ("spelled", "verbatim")
        if recorder.takes_inputs and level != "decomposed":
            self.enter_context(intercepting(Regions(recorder, Tracing)))
        above_aten = {"spelled": _SpelledCalls, "python": _UserCalls}.get(level)
        self.enter_context(above_aten(recorder) if above_aten else self._aten)

    @property
    def before_backward(self) -> tuple[int, str] | None:
        """If the code ran a backward pass: how many nodes came before that, and the likely loss."""
        return self._aten.before_backward


class _UserCalls(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name == "__get__":
            name = getattr(function.__self__, "__name__", "")
        swapped = function in _SWAPPED_METHODS and len(args) > 1
        ordered = (args[1], args[0], *args[2:]) if swapped else args
        try:
            return _translated(self._recorder, name, ordered, kwargs or {})
        except Declined:
            pass
        with _AtenCalls(self._recorder):
            return function(*args, **(kwargs or {}))


class _SpelledCalls(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        r, kwargs, call = self._recorder, kwargs or {}, None
        if function.__name__ in _READS_DATA:
            r.read_in_python.append(r.name(args[0]))
        # The records of operators are spelled as operators, but `@` reaches ATen in pieces.
        is_kept = function.__name__ == "matmul" or not is_operator(sys._getframe(1))
        if (op := callee_name(function)) and is_kept:
            with contextlib.suppress(Untraceable):
                call = SpelledCall(r, op, args, given_keywords(function, kwargs))
        with _AtenCalls(r, "verbatim" if call else "aten"):
            result = function(*args, **kwargs)
        if call:
            call.record(result)
        if function is Tensor.item and args[0].dtype in (torch.int32, torch.int64):
            return Item.of(result, r.name(args[0]))
        return result


class _AtenCalls(EagerMode):
    supports_higher_order_operators = True

    def __init__(self, recorder: Recorder, level: Level = "aten") -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder, self._verbatim = recorder, level == "verbatim"
        self._decompositions = decomposition_table if level == "decomposed" else {}
        self._decomposing: list[Any] = []
        self.before_backward: tuple[int, str] | None = None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Even in eager, torch.cond and flex_attention go through Dynamo.
        return True

    def __torch_dispatch__(
        self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if isinstance(op, torch._ops.HigherOrderOperator):
            raise Untraceable(f"it uses {op.name()}, which is no ATen op")
        r, name, kwargs = self._recorder, op.overloadpacket.__name__, kwargs or {}
        if op.namespace != "aten":
            return self._through_aten(op, args, kwargs)
        if may_be_random(op):
            return record_draw(r, op, args, kwargs)
        if torch._C._current_graph_task_id() >= 0 and not self.before_backward:
            results = (node.target for node in reversed(r.nodes) if node.target in r.tracked)
            self.before_backward = (len(r.nodes), loss) if (loss := next(results, "")) else None
        if torch.Tag.inplace_view in op.tags:
            return self._relaid(op, name, args, kwargs)
        # A decomposition runs below autograd, where nothing requires grad.
        if r.tracked and name != "detach" and not self._decomposing:
            given, (args, kwargs) = args, without_gradient_paths(r, (args, kwargs))
            result = self._recorded(op, name, args, kwargs)
            return given[0] if args and result is args[0] else result
        return self._recorded(op, name, args, kwargs)

    def _recorded(self, op: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self._recorder.keeps_sizes:
            with contextlib.suppress(Declined):
                return record_sized(self._recorder, op, args)
        if not self._verbatim or op.is_view or name in _PLUMBING or name in UNINITIALISED:
            with contextlib.suppress(Declined):
                more = {"copy": True} if name == "_to_copy" else {}
                return _translated(self._recorder, name, args, kwargs | more)
        # A decomposition may come back to its own op through a prim.
        is_whole = op._schema.is_mutable or op.is_view or op in self._decomposing
        if op in self._decompositions and not is_whole:
            self._decomposing.append(op)
            with self:
                result = self._decompositions[op](*args, **kwargs)
            self._decomposing.pop()
            if result is not NotImplemented:
                return result
        return record_generic(self._recorder, op, args, kwargs)

    def _relaid(self, op: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """An op such as t_(), as the view that its operand has become."""
        r = self._recorder
        try:
            view = _translated(r, name.removesuffix("_"), (r.alias(args[0]), *args[1:]), kwargs)
        except Declined:
            raise Untraceable(f"it changes a tensor's storage or sizes with aten.{name}") from None
        r.rename(args[0], view)
        return op(*args, **kwargs)

    def _through_aten(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Trace into another library's op, if it is written in ATen's."""
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        if op.namespace != "prims":
            with unobserved():
                return Regions(self._recorder, Tracing).custom_op(op, args, kwargs)
        with contextlib.suppress(Declined):
            return _translated(self._recorder, f"prims.{op.overloadpacket.__name__}", args, kwargs)
        with self:
            return op._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)


def _translated(r: Recorder, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if name in _READS_DATA:
        r.read_in_python.append(r.name(args[0]))
    kwargs = {
        key: value
        for key, value in kwargs.items()
        if key not in _PLACEMENT and not (key in _DEFAULTS and value is _DEFAULTS[key])
    }
    before = len(r.nodes)
    try:
        return _spelled_out(r, name, args, kwargs)
    except Declined:
        del r.nodes[before:]
        raise


def _spelled_out(r: Recorder, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    target = kwargs.pop("out", None)
    spelling = _spelling(name)
    if spelling is None and name.startswith("__r") and f"__{name[3:]}" in _SYNONYMS:
        spelling, args = _spelling(f"__{name[3:]}"), args[::-1]
    elif spelling is None and args and name.endswith("_"):
        functional = f"__{name[3:]}" if name.startswith("__i") else name[:-1]
        spelling, target = _spelling(functional), args[0]
    if spelling is None:
        raise Declined
    try:
        inspect.signature(spelling).bind(r, *args, **kwargs)
    except TypeError:
        raise Declined from None
    result = spelling(r, *args, **kwargs)
    if target is None:
        return result
    # Ops such as t_() change a tensor's layout and not its values.
    fits = isinstance(target, Tensor) and target.shape == getattr(result, "shape", None)
    if not fits or storage_id(target) == storage_id(result):
        raise Declined
    return r.store(target, result)


def _spelling(name: str) -> Spelling | None:
    name = _SYNONYMS.get(name, name)
    if name in SPELLINGS:
        return SPELLINGS[name]
    op = OPS[name] if name in BUILT_IN_OPS else None
    if op is None or op.attributes or op.writes:
        return None

    def operands_only(r: Recorder, *operands: Any) -> Tensor:
        if op.arity not in (None, len(operands)):
            raise Declined
        return r.emit(name, *operands)

    return operands_only
