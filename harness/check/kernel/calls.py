"""Calling a kernel between guard bytes. Repro scripts quote this, so it needs only torch."""

import itertools
import numbers
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

# Room for a whole block that lacks its mask.
GUARD_BYTES = 2**14
# The bytes round inputs, and in and round new tensors. 0xFF is a NaN, which a maximum may skip.
FILLS = ((0xFF, 0x5A), (0x6B, 0xFF))
MOST_GUARDED = 64


class Given(NamedTuple):
    """A tensor argument: its elements, and where they lie."""

    name: str
    values: Tensor
    strides: tuple[int, ...]
    offset: int
    device: str
    requires_grad: bool = False


class Call(NamedTuple):
    """`example` is a pair of args and kwargs. `leaves` replaces its leaves, by their positions."""

    example: Any
    leaves: dict[int, Any]
    # The layout of the outputs' gradients. Empty for no backward pass.
    gradient_layout: str = ""
    # The leaves of an earlier call, whose tensors are then refilled and used again.
    earlier: dict[int, Any] | None = None

    @property
    def tensors(self) -> dict[str, Given]:
        return {x.name: x for x in self.leaves.values() if isinstance(x, Given)}

    def arguments(self, tensors: dict[str, Tensor]) -> Any:
        leaves, structure = tree_flatten(self.example)
        for place, x in self.leaves.items():
            leaves[place] = tensors[x.name] if isinstance(x, Given) else x
        return tree_unflatten(leaves, structure)


def guarded(like: Tensor, strides: Any, offset: int, fill: int, device: Any) -> tuple[Any, Any]:
    """A new buffer full of `fill`, and a tensor whose storage is all of it but the two guards."""
    last = sum((size - 1) * stride for size, stride in zip(like.shape, strides, strict=True))
    length = (offset + (last + 1) * bool(like.numel())) * like.element_size()
    buffer = torch.full([length + 2 * GUARD_BYTES], fill, dtype=torch.uint8, device=device)
    storage = buffer.untyped_storage()[GUARD_BYTES : GUARD_BYTES + length]
    tensor = torch.empty(0, dtype=like.dtype, device=device)
    return buffer, tensor.set_(storage, offset, like.shape, strides)


def store(tensor: Tensor, values: Tensor) -> None:
    once = tuple(slice(None if stride else 1) for stride in tensor.stride())
    tensor.detach()[once] = values[once].to(tensor.device)


class GuardedAllocations(TorchDispatchMode):
    """Puts the tensors that a kernel allocates between guards, and fills the empty ones."""

    supports_higher_order_operators = True

    def __init__(self, fill: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.fill, self.buffers = fill, list[tuple[Tensor, Any]]()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, torch._ops.OpOverload):
            return op(*args, **kwargs)
        operands = () if op.namespace in ("aten", "prims") else tree_leaves((args, kwargs))
        if devices := {x.device.type for x in operands if torch.is_tensor(x)}:
            # A custom op allocates too, and would run with this mode switched off.
            key = torch.DispatchKey.CUDA if "cuda" in devices else torch.DispatchKey.CPU
            with self:
                return op.redispatch(torch.DispatchKeySet(key), *args, **kwargs)
        x, name = op(*args, **kwargs), op.overloadpacket.__name__.removeprefix("new_")
        is_new = name.partition("_")[0] in ("empty", "zeros", "ones", "full", "clone")
        if not is_new or op._schema.is_mutable or len(self.buffers) >= MOST_GUARDED:
            return x
        if type(x) is not Tensor or x.layout != torch.strided or x.is_meta or not x.numel():
            return x
        buffer, moved = guarded(x, x.stride(), 0, self.fill, x.device)
        self.buffers.append((buffer, list(x.shape)))
        if not name.startswith("empty"):
            store(moved, x)
        return moved

    def damage(self) -> list[str]:
        return [
            f"written outside a tensor of shape {shape} that the kernel allocates"
            for buffer, shape in self.buffers
            if (torch.cat([buffer[:GUARD_BYTES], buffer[-GUARD_BYTES:]]) != self.fill).any()
        ]


def output_gradient(output: Tensor, seed: int, layout: str) -> Tensor:
    """Its elements use every digit, and lean to one side so that their sums grow."""
    with _disable_current_modes():
        random = torch.Generator().manual_seed(seed)
        values = torch.randn(output.shape, generator=random, dtype=torch.float64, device="cpu")
        values = (values + 0.25).to(output)
    strides = {
        "expanded": [0] * output.ndim,
        "permuted": [output.shape[:axis].numel() for axis in range(output.ndim)],
        "strided": [2 * stride for stride in values.stride()],
    }
    gradient = output.new_empty_strided(output.shape, strides.get(layout, values.stride()))
    store(gradient, values)
    return gradient


def labelled(label: str, x: Any) -> dict[str, Any]:
    """What an output holds. A dict's entries go by their keys, in whatever order they come."""
    if not isinstance(x, dict | tuple | list):
        return {} if x is None else {label: x}
    parts = {f"{label}[{k!r}]": x[k] for k in (x if isinstance(x, dict) else range(len(x)))}
    return {n: leaf for key in sorted(parts) for n, leaf in labelled(key, parts[key]).items()}


def results_of(function: Any, call: Call, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The outputs and gradients of one call, and its inputs afterwards, by their labels."""
    args, kwargs = call.arguments(tensors)
    with torch.set_grad_enabled(bool(call.gradient_layout)):
        returned = tree_leaves(function(*args, **kwargs), lambda x: isinstance(x, dict))
    found: dict[str, Any] = {}
    for place, x in enumerate(x for x in returned if x is not None):
        found |= labelled(f"output {place}", x)
    if call.gradient_layout:
        held = dict(getattr(function, "named_parameters", dict)())
        tracked = {name: x for name, x in (held | tensors).items() if x.requires_grad}
        roots = [x for x in found.values() if getattr(x, "requires_grad", False)]
        given = [output_gradient(x, seed, call.gradient_layout) for seed, x in enumerate(roots)]
        leaves = [*tracked.values()]
        gradients = torch.autograd.grad(roots, leaves, given, allow_unused=True) if roots else ()
        for (name, x), gradient in itertools.zip_longest(tracked.items(), gradients):
            found[f"the gradient of {name}"] = torch.zeros_like(x) if gradient is None else gradient
    for label, x in found.items():
        if isinstance(x, float | numbers.Number):
            found[label] = torch.tensor(x, dtype=torch.float64 if type(x) is float else None)
    return found | {f"input {name}": x for name, x in tensors.items()}


def dense_inputs(call: Call, device: str) -> dict[str, Tensor]:
    """Contiguous copies for the reference, which may run on the CPU."""
    return {
        name: x.values.to(x.device if device != "cpu" else device, copy=True)
        for name, x in call.tensors.items()
    }


def tracking(call: Call, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    wanted = {
        name: bool(call.gradient_layout) and x.requires_grad for name, x in call.tensors.items()
    }
    return {name: x.requires_grad_(wanted[name]) for name, x in tensors.items()}


def placed(call: Call, fill: int) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The kernel's tensors, and the buffers that hold them."""
    tensors, buffers = {}, {}
    for name, x in call.tensors.items():
        buffers[name], tensors[name] = guarded(x.values, x.strides, x.offset, fill, x.device)
        store(tensors[name], x.values)
    return tracking(call, tensors), buffers


def raw(x: Tensor) -> Tensor:
    return x.detach().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


def run_kernel(kernel: Any, call: Call, number: int) -> tuple[dict[str, Any], list[str]]:
    """The call's results, and what it damaged. `number` picks the fills."""
    around_inputs, in_outputs = FILLS[number % len(FILLS)]
    tensors, buffers = placed(call._replace(leaves=call.earlier or call.leaves), around_inputs)
    mode, kept = GuardedAllocations(in_outputs), {}
    if call.earlier:
        with mode:
            before = results_of(kernel, call, tensors)
        inputs = {x.untyped_storage().data_ptr() for x in tensors.values()}
        for label, x in before.items():
            if torch.is_tensor(x) and x.untyped_storage().data_ptr() not in inputs:
                kept[label] = x, raw(x)
        for name, x in call.tensors.items():
            store(tensors[name], x.values)
    with mode:
        results = results_of(kernel, call, tensors)
    damage = mode.damage()
    for name, x in call.tensors.items():
        tensor, buffer = tensors[name], buffers[name]
        layout = x.values.shape, x.strides, x.offset
        if (tensor.shape, tensor.stride(), tensor.storage_offset()) != layout:
            damage.append(f"the sizes or strides of input {name} have changed")
        # With the tensor's own bytes blanked out, only the fill may be left.
        rest, size = buffer.clone(), tensor.element_size()
        steps = [stride * size for stride in x.strides]
        own = rest.as_strided([*layout[0], size], [*steps, 1], GUARD_BYTES + x.offset * size)
        own.fill_(around_inputs)
        if (rest != around_inputs).any():
            damage.append(f"written outside input {name}")
    for label, (x, old) in kept.items():
        if not torch.equal(raw(x), old):
            damage.append(f"{label} of the earlier call has been overwritten")
    return results, damage
