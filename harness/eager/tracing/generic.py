"""Recording an ATen call that no spelling covers, as a generic node."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from fusecheck.eager.arguments import layout_of
from fusecheck.eager.aten import UNINITIALISED, tensors_of, written_tensors
from fusecheck.eager.defined import overlap, require_defined
from fusecheck.eager.tracing.inputs import Untraceable
from fusecheck.eager.tracing.recorder import Recorder
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Attribute, make_node
from fusecheck.ops.arguments import Arguments, Field, Symbol
from fusecheck.ops.generic import is_slice

aten = torch.ops.aten

_IGNORED = frozenset({"pin_memory", "non_blocking"})


def record_generic(r: Recorder, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What the call returns. An op that writes or aliases is recorded as its pure twin."""
    name = op.overloadpacket.__name__
    if targets := written_tensors(op, args, kwargs):
        return _record_write(r, op, targets, args, kwargs)
    if op.is_view:
        op = _twin(op, f"{name}_copy")
    elif name.startswith("_unsafe_") and "masked" not in name:
        op = _twin(op, name.removeprefix("_unsafe_"))
    if op is aten.index.Tensor:
        args = (args[0], _without_masks(r, args[1]))
    result = op(*args, **kwargs)
    is_sized = op is aten.index.Tensor or kwargs.get("output_size") is not None
    has_fixed_shape = is_sized or torch.Tag.dynamic_output_shape not in op.tags
    if name in UNINITIALISED:
        r.lift(result.zero_())
    elif has_fixed_shape and tensors_of(result):
        _record_call(r, op, args, kwargs, result)
    elif not has_fixed_shape or torch.Tag.data_dependent_output in op.tags:
        # The rest of the program is for these very values, so it takes what came of them as given.
        r.read_in_python += map(r.name, tensors_of((args, kwargs)))
    return result


def _without_masks(r: Recorder, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    plain: list[Tensor | None] = []
    for index in indices:
        if index is not None and index.dtype == torch.bool and index.ndim:
            r.read_in_python.append(r.name(index))
            plain += [column.clone() for column in index.nonzero().unbind(1)]
        else:
            plain.append(index)
    return plain


def _twin(op: Any, *names: str) -> Any:
    """The op of one of these names that takes the same arguments, less any `out`, and is pure."""
    wanted = [(a.name, str(a.type)) for a in op._schema.arguments if not a.is_out]
    for packet in (getattr(aten, name) for name in names if hasattr(aten, name)):
        for twin in (getattr(packet, overload) for overload in packet.overloads()):
            if not twin._schema.is_mutable and wanted == [
                (a.name, str(a.type)) for a in twin._schema.arguments
            ]:
                return twin
    raise Untraceable(f"it uses {op}, which has no form that returns a new tensor")


def _record_write(
    r: Recorder, op: Any, targets: list[Tensor], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    name = op.overloadpacket.__name__.removesuffix("_")
    is_elementwise = torch.Tag.pointwise in op.tags or name.startswith("_foreach")
    for target in targets:
        met = [layout_of(x) for x in tensors_of((args, kwargs)) if overlap(x, target)]
        if len(set(met) if is_elementwise else met) > 1:
            raise InvalidCase(f"{op}: an operand overlaps a target")
    if op is aten.native_batch_norm.default:
        twin = aten._native_batch_norm_legit_functional.default
    else:
        twin = _twin(op, f"{name}_functional", name)
    outs = {a.name for a in op._schema.arguments if a.is_out}
    result = record_generic(r, twin, args, {k: v for k, v in kwargs.items() if k not in outs})
    # The twin returns what the op does, and then what the op stores.
    values = tensors_of(result)
    for target, value in zip(targets, values[-len(targets) :], strict=True):
        if target.shape != value.shape:
            raise Untraceable(f"{op} resizes a tensor")
        r.emit("copy_", target, value)
    returned = [*values[: -len(targets)], *targets][: len(op._schema.returns)]
    return tuple(returned) if len(returned) > 1 else returned[0] if returned else None


def _record_call(
    r: Recorder, op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any
) -> None:
    try:
        text, operands = constant_arguments(args, kwargs)
        attrs: dict[str, Attribute] = {"arguments": text}
        results = picked_results(result, attrs)
    except Untraceable as reason:
        raise Untraceable(f"{reason} of {op}") from None
    is_index = [not (x.is_floating_point() or x.is_complex()) for x in operands]
    if any(is_index):
        attrs["indices"] = tuple(i for i, flag in enumerate(is_index) if flag)
    reads = [r.name(x) for x in operands]
    node = make_node(tuple(r.fresh_name() for _ in results), str(op), *reads, **attrs)
    require_defined(node, operands)
    r.record(node, results)


def constant_arguments(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[str, list[Tensor]]:
    """A call's arguments as a generic node holds them, and the tensors for their fields."""
    operands: list[Tensor] = []

    def constant(value: Any) -> Any:
        if isinstance(value, Tensor):
            operands.append(value)
            return Field(len(operands) - 1)
        if isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "cuda")):
            return Symbol("device")
        is_named = isinstance(value, torch.dtype | torch.memory_format | torch.layout)
        return Symbol(str(value)) if is_named else value

    kept = {key: value for key, value in kwargs.items() if key not in _IGNORED}
    try:
        return Arguments(tuple(args), kept).mapped(constant).source(), operands
    except ValueError:
        raise Untraceable("a case cannot hold the arguments") from None


def picked_results(result: Any, attrs: dict[str, Attribute]) -> list[Tensor]:
    """The tensors that a call returned. Sets `picked` unless they can be assigned as they come."""
    if isinstance(result, Tensor):
        return [result]
    items = result if isinstance(result, list | tuple) else ()
    picked = tuple(i for i, x in enumerate(items) if isinstance(x, Tensor))
    if not picked or len(picked) != len(tensors_of(result)) or not is_slice(picked):
        raise Untraceable("a case cannot hold the results")
    if not 1 < len(picked) == len(items):
        attrs["picked"] = picked
    return [items[i] for i in picked]


def without_gradient_paths(r: Recorder, given: Any) -> Any:
    """An op's arguments, detached where autograd does not follow them, as under no_grad."""
    follows = torch.is_grad_enabled()
    return tree_map_only(
        Tensor, lambda x: x if follows and x.requires_grad else r.detached(x), given
    )
