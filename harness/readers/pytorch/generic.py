"""Recording an ATen call that no spelling covers, as a generic node."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from fusecheck.eager.arguments import dtype_name
from fusecheck.eager.aten import UNINITIALISED, named_arguments, tensors_of, written_tensors
from fusecheck.ir.case import Attribute, make_node
from fusecheck.ops.generic import ARGUMENTS, is_slice
from fusecheck.ops.source import literal_source
from fusecheck.readers.pytorch.inputs import Untraceable
from fusecheck.readers.pytorch.recorder import Recorder

aten = torch.ops.aten

# The arguments that hold the sizes of a tensor.
_SHAPES = frozenset({"size", "shape", "normalized_shape", "input_size", "input_sizes"})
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
    has_fixed_shape = op is aten.index.Tensor or torch.Tag.dynamic_output_shape not in op.tags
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
    operands: list[Tensor] = []
    attrs: dict[str, Attribute] = {}

    def source(value: Any, key: str = "") -> str:
        if isinstance(value, Tensor):
            operands.append(value)
            return f"{{{len(operands) - 1}}}"
        if isinstance(value, list | tuple) and key in _SHAPES and "shape" not in attrs:
            attrs["shape"] = tuple(value)
            return "{shape}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(source, value))}]"
        if isinstance(value, torch.dtype) and key == "dtype":
            attrs["dtype"] = dtype_name(value)
            return "{dtype}"
        if isinstance(value, str | torch.device):
            return f'"{value}"' if isinstance(value, str) else "device"
        return literal_source(value)

    given = named_arguments(op, args, {})
    texts = [source(value, key) for key, value in given.items()]
    texts += [f"{key}={source(value, key)}" for key, value in kwargs.items() if key not in _IGNORED]
    attrs["arguments"] = text = ", ".join(texts)
    results = [result]
    if not isinstance(result, Tensor):
        picked = attrs["picked"] = tuple(i for i, x in enumerate(result) if isinstance(x, Tensor))
        results = [result[i] for i in picked]
        if len(results) != len(tensors_of(result)) or not is_slice(picked):
            raise Untraceable(f"a case cannot hold the results of {op}")
    if not ARGUMENTS.fullmatch(text):
        raise Untraceable(f"a case cannot hold the arguments of {op}")
    is_index = [not (x.is_floating_point() or x.is_complex()) for x in operands]
    if any(is_index):
        attrs["indices"] = tuple(i for i, flag in enumerate(is_index) if flag)
    reads = [r.name(x) for x in operands]
    names = tuple(r.fresh_name() for _ in results)
    r.record(make_node(names, str(op), *reads, **attrs), results)


def without_gradient_paths(r: Recorder, given: Any) -> Any:
    """An op's arguments, detached where autograd does not follow them, as under no_grad."""
    follows = torch.is_grad_enabled()
    return tree_map_only(
        Tensor, lambda x: x if follows and x.requires_grad else r.detached(x), given
    )
