"""Running code in float64 while each op errs by more than a correct compiler's would.

This is Monte Carlo arithmetic. Tensors keep their dtypes, and each storage has a float64 copy.
"""

import contextlib
import math
import re
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.fx.node import map_aggregate
from torch.utils.weak import WeakIdKeyDictionary

from fusecheck.eager.arguments import layout_of, view_of
from fusecheck.eager.aten import (
    UNINITIALISED,
    EagerMode,
    leaves_of,
    may_be_random,
    named_arguments,
    tensors_of,
    written_tensors,
)
from fusecheck.eager.reachable import is_wrapper

# once: a result that its dtype holds is the only right one. result: it errs relative to its
# result. terms: also as if each element of its operands were a little off, as a sum does.
Rounding = Literal["none", "once", "result", "terms"]

# An op's error in float32 or float64, in units of the last place. A half type gets one.
ULPS = 16

# Each element of their results is an operand's, its negation, or a constant.
_EXACT = re.compile(
    r"(clone|cat|stack|where|masked_fill|gather|embedding|index(_select|_put|_copy|_fill)?|flip"
    r"|roll|repeat|tri[ul]|(slice_|select_|diagonal_|masked_)?scatter|\w+_pad\w*d|_unsafe_view"
    r"|relu|hardtanh|threshold(_backward)?|clamp\w*|abs|neg|sign|sgn|floor|ceil|round|trunc"
    r"|a?(max|min)(imum)?|cum(max|min)|sort|topk|max_pool\dd\w*indices|(slice|select)_backward"
    r"|(new_)?(full|zeros?|ones)(_like)?|fill|scalar_tensor|\w+_copy)"
)
_CASTS = frozenset({"copy", "_to_copy"})
_CORRECTLY_ROUNDED = _CASTS | {"add", "sub", "rsub", "mul"}
# In any order, these are exact on small whole numbers.
_SUMS = re.compile(r"add|r?sub|(cum)?sum|(add|b)?mm|mv|dot|arange|\w+_add|index_put|scatter")
# They subtract from 1, so they err by its last place however small the result.
_CANCELLING = re.compile(
    r"gelu|elu|erf|softplus|mish|log_sigmoid|_log_softmax|logsumexp|soft_margin_loss_backward"
)
# They subtract a step of their own from 1, and scale the difference by another operand.
_IN_STEPS = (torch.ops.aten.glu_backward.default,)
# On integers, they round weights and partial results wherever their kernel chooses.
_INTERPOLATING = re.compile(r"_?upsample_\w*(linear|cubic|lanczos)")
# Of equal elements, these may name any.
_BREAK_TIES = frozenset({"sort", "topk", "kthvalue", "median", "nanmedian", "mode"})


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _wide_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


class Perturbation(EagerMode):
    """One sample. Those of one seed and opposite signs err in opposite ways; sign 0 not at all.

    With `keeps_ties`, equal elements of a tensor err alike, as they do in most kernels.
    """

    supports_higher_order_operators = True

    def __init__(
        self, seed: int, sign: int, keeps_ties: bool = False, for_gradients: bool = False
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._sign, self._generator = sign, torch.Generator().manual_seed(seed)
        self._keeps_ties, self._copies = keeps_ties, WeakIdKeyDictionary()
        self._for_gradients, self._product_error = for_gradients, 0.0
        # While False, only ops on what is perturbed already are perturbed.
        self.active = True
        # For code that is not a compiler's: the least relative error of an op that rounds, and the
        # parts of names of ops whose float32 factors may be cut to TF32 on any device.
        self.least_error, self.cuts_factors = 0.0, tuple[str, ...]()
        # A smaller result errs as much as one of this size.
        self.least_size = 0.0

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Even in eager, torch.cond and flex_attention go through Dynamo.
        return True

    def read(self, tensor: Tensor) -> Tensor:
        """A new tensor with the unrounded values."""
        own = tensor.detach().to(_wide_dtype(tensor.dtype), copy=True)
        if (window := self._window(tensor)) is None:
            return own
        # The copy is stale where the tensor was written unseen, as through NumPy.
        return torch.where(window.to(tensor.dtype) == tensor, window, own).detach()

    def result(self, tensor: Tensor) -> Tensor:
        """As `read`, but a tensor that was computed unseen, as NumPy does, errs as one op would."""
        values = self.read(tensor)
        is_unseen = is_inexact(tensor) and self._window(tensor) is None
        return self._moved(values, tensor.dtype) if is_unseen else values

    def write(self, tensor: Tensor, values: Tensor) -> None:
        tensor.copy_(values)
        if is_inexact(tensor) and self._window(tensor) is None:
            length = tensor.untyped_storage().nbytes() // tensor.dtype.to_real().itemsize
            self._copies[tensor.untyped_storage()] = values.new_zeros(length, dtype=torch.float64)
        if (window := self._window(tensor)) is not None:
            window.copy_(values)

    def _window(self, tensor: Tensor) -> Tensor | None:
        flat = self._copies.get(tensor.untyped_storage()) if is_inexact(tensor) else None
        if flat is None or tensor.is_conj() or tensor.is_neg():
            return None
        if tensor.is_complex():
            flat = torch.view_as_complex(flat[: len(flat) // 2 * 2].view(-1, 2))
        layout = layout_of(tensor)
        return view_of(flat, layout) if layout.extent <= len(flat) else None

    def noise(self, like: Tensor) -> Tensor:
        """Numbers from 1/2 to 1 in size, of either sign."""
        if like.is_complex():
            return torch.complex(self.noise(like.real), self.noise(like.real))
        drawn = torch.rand(like.shape, generator=self._generator, device="cpu") - 0.5
        return ((drawn + drawn.sign() / 2) * self._sign).to(like.device, torch.float64)

    def __torch_dispatch__(
        self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if isinstance(op, torch._ops.HigherOrderOperator):
            return self._opaque(op(*args, **(kwargs or {})))
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        operands = tensors_of((args, kwargs))
        if any(map(is_wrapper, operands)):
            # The subclass turns it into ops on the tensors that it wraps, and those come back here.
            return NotImplemented if self.active else op(*args, **kwargs)
        if (
            op.is_view
            or name in UNINITIALISED
            or torch.Tag.inplace_view in op.tags
            or not all(map(_has_memory, operands))
            or not (self.active or any(x.untyped_storage() in self._copies for x in operands))
        ):
            return op(*args, **kwargs)
        if any(map(_is_expanded, written_tensors(op, args, kwargs))):
            # Eager allows only fills there, which do not round.
            return op(*args, **kwargs)
        if op in _IN_STEPS:
            with self:
                return decomposition_table[op](*args, **kwargs)
        if _draws(op, args, kwargs):
            # A twin would draw other numbers, and move the generator on.
            return self._opaque(op(*args, **kwargs), keeps_whole=True)
        return self._perturbed(op, name.removeprefix("_foreach_").removesuffix("_"), args, kwargs)

    def _perturbed(self, op: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        given, operands = named_arguments(op, args, kwargs), tensors_of((args, kwargs))
        wide = {id(x): self.read(x) for x in operands}
        result = twin = op(*args, **kwargs)
        has_one_answer = name not in _BREAK_TIES and not _INTERPOLATING.match(name)
        if has_one_answer and not any(map(is_inexact, [*operands, *tensors_of(result)])):
            return result
        targets = twins = written_tensors(op, args, kwargs)
        rounding = _rounding(op, name, given, list(wide.values()), [*targets, *tensors_of(result)])

        def widened(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return _wide_dtype(value) if isinstance(value, torch.dtype) else value
            values = wide[id(value)]
            is_term = rounding == "terms" and is_inexact(value)
            dtype = _factor_dtype(name, value, self.cuts_factors)
            return self._moved(values, dtype) if is_term else values

        wide_args, wide_kwargs = map_aggregate((args, kwargs), widened)
        # Without a float64 kernel, there is only eager's result to perturb.
        with contextlib.suppress(RuntimeError, TypeError, IndexError):
            twin = op(*wide_args, **wide_kwargs)
            twins = written_tensors(op, wide_args, wide_kwargs)
            if name in _BREAK_TIES and not given.get("stable") and isinstance(twin, tuple):
                keys = wide_args[0].double()
                keys = keys + self.noise(keys) * (keys.abs().nan_to_num(0, 0) + 2**-99) * 2**-45
                twin = twin[0], op(keys, *wide_args[1:], **wide_kwargs)[1]
            if name in ("eq", "ne") and self._sign > 0 and not (targets or _is_backward()):
                # Rounding may land on the other operand, which a random error never does.
                twin = torch.where(_may_be_equal(args, wide_args), name == "eq", twin)
        if not targets and not tensors_of(result):
            return twin
        pairs = zip([*targets, *leaves_of(result)], [*twins, *leaves_of(twin)], strict=False)
        largest = max((x.numel() for x in operands), default=1)
        for tensor, values in {id(x): (x, v) for x, v in pairs if _are_alike(x, v)}.values():
            if not is_inexact(tensor):
                if _INTERPOLATING.match(name):
                    limits = torch.iinfo(tensor.dtype)
                    values = (values + self.noise(values).sign()).clamp(limits.min, limits.max)
                tensor.copy_(values)
                continue
            moved = values = values.to(_wide_dtype(tensor.dtype))
            if rounding != "none" and not (name in _CASTS and _widens(operands[-1], tensor)):
                moved = self._moved(values, tensor.dtype, largest // tensor.numel())
            if _CANCELLING.match(name):
                size = wide[id(operands[0])].abs() if "backward" in name else values != 0
                moved = moved + self.noise(values) * size * _error(tensor.dtype, working=True)
            if (more := self._attentions_error(name, wide_args, values, tensor.dtype)) is not None:
                moved = moved + more
            if rounding == "once":
                moved = torch.where(_is_held(values, tensor.dtype), values, moved)
            if name in ("add", "sub", "rsub") and args[0] is operands[0] and is_inexact(args[0]):
                moved = moved + self._uncancelled(wide[id(args[0])], args[0].dtype, values)
            self.write(tensor, moved)
        return result

    def _uncancelled(self, term: Tensor, dtype: torch.dtype, values: Tensor) -> Tensor:
        """What x - x leaves when a compiler has rounded x for one use and not for the other."""
        left = self.noise(values) * term.abs() * torch.finfo(dtype).eps / 2
        return torch.where((values == 0) & ~_is_held(term, dtype), left, 0)

    def _attentions_error(
        self, name: str, args: Sequence[Any], values: Tensor, dtype: torch.dtype
    ) -> Tensor | None:
        """What fused attention's backward pass adds, as it starts from rounded results."""
        if name.endswith("bmm"):
            self._product_error = max(self._product_error, _error(dtype))
        if name == "_softmax" and self._for_gradients:
            # It has the weights as exp(x - logsumexp).
            total: Tensor = args[0].logsumexp(args[1], keepdim=True).abs().nan_to_num(0, 0)
            return self.noise(values) * values * total * _error(dtype, working=True) / ULPS
        if name == "_softmax_backward_data" and (error := self.least_error or self._product_error):
            # It takes each row's sum from the stored product, so a lone weight's terms stay apart.
            gradient, weights, dim = args[:3]
            size: Tensor = weights * gradient.nan_to_num(0, 0, 0).square().mean().sqrt()
            return size * error * self.noise(weights.sum(dim, keepdim=True))
        return None

    def _opaque(self, result: Any, keeps_whole: bool = False) -> Any:
        """For an op such as flex_attention, whose steps are unseen and whose terms may cancel."""
        for tensor in filter(is_inexact, tensors_of(result)):
            values = self.read(tensor)
            usual = values.abs().nan_to_num(0, 0, 0).mean() * _error(tensor.dtype)
            moved = self._moved(values, tensor.dtype) + self.noise(values) * usual
            if not (keeps_whole and _is_whole(values)) and not _is_expanded(tensor):
                self.write(tensor, moved)
        return result

    def _moved(self, values: Tensor, dtype: torch.dtype, terms: int = 1) -> Tensor:
        # The error of a long sum grows with the root of its length.
        error = max(_error(dtype), _error(dtype, working=True) * math.sqrt(terms) / ULPS)
        size = values.abs().nan_to_num(0, 0, 0)
        size = torch.where(
            size > 0, size.clamp(min=max(torch.finfo(dtype).tiny, self.least_size)), 0
        )
        noise = self.noise(values)
        if self._keeps_ties and not values.is_complex():
            noise = noise.flatten()[values.unique(return_inverse=True)[1]]
        return values + noise * size * max(error, self.least_error)


def _error(dtype: torch.dtype, working: bool = False) -> float:
    """An op's relative error, or that of its `working` type: half types are computed in float32."""
    info = torch.finfo(dtype)
    if info.bits >= 32:
        return ULPS * info.eps
    return _error(torch.float32) if working else info.eps


def _factor_dtype(name: str, operand: Tensor, cut: tuple[str, ...]) -> torch.dtype:
    """By default cuDNN cuts float32 factors to TF32, which is as precise as float16."""
    is_cut = ("convolution" in name and operand.is_cuda) or any(part in name for part in cut)
    return torch.float16 if is_cut and operand.dtype == torch.float32 else operand.dtype


def _rounding(
    op: Any, name: str, given: dict[str, Any], operands: list[Tensor], results: list[Tensor]
) -> Rounding:
    combines = given.get("accumulate") or given.get("reduce") or given.get("alpha", 1) != 1
    if given.get("decimals"):
        # It scales, rounds and scales back.
        return "terms"
    is_exact = _EXACT.fullmatch(name) and not combines and name not in _CASTS
    if is_exact or not any(map(is_inexact, results)):
        return "none"
    # Autograd may add up a tensor's gradients in any order.
    accumulates = name == "add" and _is_backward()
    if name in _CORRECTLY_ROUNDED and not (combines or accumulates):
        return "once"
    if _SUMS.fullmatch(name) and all(map(_is_whole, operands)):
        return "once"
    is_unary = torch.Tag.pointwise in op.tags and len(operands) == 1
    return "result" if is_unary or name == "div" else "terms"


def _is_expanded(tensor: Tensor) -> bool:
    return any(n > 1 and not step for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def _draws(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    given = named_arguments(op, args, kwargs)
    rate = given.get("dropout_p") or given.get("dropout")
    return may_be_random(op) or bool(rate and given.get("train", True))


def _is_backward() -> bool:
    return torch._C._current_graph_task_id() >= 0


def _may_be_equal(operands: Sequence[Any], values: Sequence[Any]) -> Tensor:
    """Where one of two operands has been rounded, and is within a few such errors of the other."""
    gap = (values[0] - values[1]).abs()
    near = torch.zeros_like(gap, dtype=torch.bool)
    for x, wide in zip(operands, values, strict=True):
        if isinstance(x, Tensor) and is_inexact(x):
            near |= ~_is_held(wide, x.dtype) & (gap <= 4 * _error(x.dtype) * wide.abs())
    return near


def _is_whole(values: Tensor) -> bool:
    if values.is_floating_point():
        return bool((values == values.round()).all() and values.abs().sum() < 2**24)
    return not values.is_complex()


def _is_held(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Where nothing was rounded. That float64 holds its own result proves nothing."""
    if dtype == values.dtype:
        dtype = torch.complex64 if dtype.is_complex else torch.float32
    return values.to(dtype).to(values.dtype) == values


def _are_alike(tensor: object, values: object) -> bool:
    if not isinstance(tensor, Tensor) or not isinstance(values, Tensor):
        return False
    return _has_memory(tensor) and tensor.shape == values.shape and tensor.numel() > 0


def _has_memory(tensor: Tensor) -> bool:
    """Autograd gives some gradients as a ZeroTensor, which has none."""
    lacks = tensor.is_nested or tensor.is_meta or tensor._is_zerotensor()
    return tensor.layout == torch.strided and not lacks


def _widens(source: Tensor, target: Tensor) -> bool:
    if not is_inexact(source):
        return False
    ours, theirs = torch.finfo(target.dtype), torch.finfo(source.dtype)
    return ours.eps <= theirs.eps and ours.max >= theirs.max
