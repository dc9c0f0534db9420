"""All that a user's calls leave behind. Repro scripts quote this, so it needs only torch."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from fusecheck.eager.gradients import gradients_of
from fusecheck.eager.reachable import (
    is_library,
    is_plain_tensor,
    is_wrapper,
    leaves_of,
    named_arguments,
    reachable_tensors,
    version_of,
)
from fusecheck.eager.user_file import GUARD, Site, UserFile, run_file

# A script that times its function may call it without end.
MOST_CALLS = 100
# The label of whether a call returns or raises.
OUTCOME = "the outcome"


class Observation(NamedTuple):
    """One call. Each key is a kind of finding and a label, and its value a tensor or a fact."""

    seen: dict[tuple[str, str], Any]
    # The labels of the inputs that it changed, and what could not be observed.
    written: set[str]
    missed: list[str]
    # The labels of the inputs that were passed as they are, and not within an object.
    passed: set[str]
    raised: Exception | None = None


class Stop(BaseException):
    """Ends a file early, whatever exceptions it catches."""


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().resolve_conj().resolve_neg().clone()


def shares(first: torch.Tensor, second: torch.Tensor) -> bool:
    if not first.numel() or not second.numel() or first.device != second.device:
        return False
    storages = first.untyped_storage(), second.untyped_storage()
    start = max(s.data_ptr() for s in storages)
    return start < min(s.data_ptr() + s.nbytes() for s in storages)


def overruns(x: torch.Tensor) -> bool:
    last = x.storage_offset() + sum((n - 1) * s for n, s in zip(x.shape, x.stride(), strict=True))
    return bool(x.numel()) and last >= x.untyped_storage().nbytes() // x.element_size()


def with_gaps(x: torch.Tensor) -> torch.Tensor:
    """The tensor's whole storage, unless it is a small part of that."""
    length = x.untyped_storage().nbytes() // x.element_size()
    is_part = x.numel() != length <= 16 * x.numel() + 4096
    return x.detach().as_strided((length,), (1,), 0) if is_part else x


def observe(
    site: Site, call: Any, given: Any, read: Any, like: Observation | None, keep_graph: bool
) -> tuple[Any, Observation]:
    """The result of `call`, which stands for the site's function. `like` is eager's."""
    roots = named_arguments(site.function, *given) | {"f": site.function}
    # A subclass has its say in the call alone.
    with torch._C.DisableTorchFunctionSubclass():
        inputs = reachable_tensors(roots)
        watched = {} if like else inputs
        before = {name: (version_of(x), copy_of(with_gaps(x))) for name, x in watched.items()}
        tracked = {name: x for name, x in inputs.items() if x.requires_grad}
    passed = set(map(id, tree_leaves(given)))
    now = Observation({}, set(), [], {f"input {n}" for n, x in inputs.items() if id(x) in passed})
    try:
        result = call(*given[0], **given[1])
    except Exception as error:
        if like and not like.raised:
            raise
        result, now = None, now._replace(raised=error)
    now.seen["value", OUTCOME] = "an exception" if now.raised else "a result"
    with torch._C.DisableTorchFunctionSubclass():
        roots_of_graph = observe_outputs(result, inputs, read, now)
        observe_inputs(inputs, reachable_tensors(roots), None if like else before, read, now)
        labels = [("gradient", f"the gradient of input {name}") for name in tracked]
        if labels and (labels[0] in like.seen if like else roots_of_graph):
            try:
                found = gradients_of(roots_of_graph, list(tracked.values()), keep_graph)
                now.seen.update(zip(labels, map(read, found), strict=True))
            except RuntimeError as error:
                if like:
                    raise
                # After the function's own backward(), its gradients are in .grad or its updates.
                if "second time" not in str(error) and not now.written:
                    now.missed.append(f"gradients, as eager raises: {str(error).splitlines()[0]}")
    if any(is_wrapper(x) and x.requires_grad for x in tree_leaves((given, result))):
        now.missed.append("gradients through a tensor subclass that wraps other tensors")
    if now.raised:
        # What a call has done by the time that it raises is not promised.
        now = now._replace(seen={("value", OUTCOME): now.seen["value", OUTCOME]})
    return result, now


def observe_outputs(
    result: Any, inputs: dict[str, torch.Tensor], read: Any, now: Observation
) -> list[torch.Tensor]:
    """Returns those that require grad."""
    seen, leaves, outputs = now.seen, leaves_of(result), dict[str, torch.Tensor]()
    seen["shape", "the number of outputs"] = len(leaves)
    for label, x in ((f"output {place}", x) for place, x in enumerate(leaves)):
        if is_plain_tensor(x):
            seen["shape", f"whether {label} reaches beyond its storage"] = overruns(x)
            if not overruns(x):
                seen["value", label] = read(x)
                seen["dtype", f"the device of {label}"] = x.device.type
                kind = torch.Tensor if type(x) is torch.nn.Parameter else type(x)
                seen["dtype", f"the class of {label}"] = kind.__name__
                seen["gradient", f"requires_grad of {label}"] = x.requires_grad
                aliases = [name for name, other in inputs.items() if shares(x, other)]
                seen["aliasing", f"the inputs that {label} shares memory with"] = aliases
                # A set, of which a compiler may keep any part.
                earlier = {name for name, other in outputs.items() if shares(x, other)}
                seen["aliasing", f"the outputs that {label} shares memory with"] = earlier
                outputs[label] = x
        elif isinstance(x, int | float | complex) or type(x).__module__ == "numpy":
            wide = {float: torch.float64, complex: torch.complex128}.get(type(x))
            seen["value", label] = read(torch.as_tensor(x, dtype=wide))
        elif isinstance(x, str | torch.dtype | torch.device | None):
            seen["value", label] = x
        else:
            is_odd = isinstance(x, torch.Tensor) and not is_wrapper(x)
            what = "sparse, nested, quantized or meta tensor" * is_odd
            now.missed.append(f"{label}, a {what or type(x).__name__}")
    return [x for x in outputs.values() if x.requires_grad]


def observe_inputs(
    inputs: dict[str, torch.Tensor],
    later: dict[str, torch.Tensor],
    before: dict[str, Any] | None,
    read: Any,
    now: Observation,
) -> None:
    """`later` is what the call has left in reach. `before` has each input's version and values."""
    for name, x in (inputs | later).items():
        label, seen = f"input {name}", now.seen
        after = seen["mutation", label] = read(with_gaps(x))
        if x is inputs.get(name):
            seen["mutation", f"the layout of {label}"] = (x.shape, x.stride(), x.storage_offset())
        if x.is_leaf and is_plain_tensor(x.grad):
            seen["gradient", f"{name}.grad"] = read(x.grad)
        if before is not None:
            version, old = before.get(name, (None, after))
            same = old.shape == after.shape and ((old == after) | (old != old)).all()
            if not (same and version == version_of(x) and x is inputs[name]):
                now.written.add(label)


def on_compiled_paths() -> Any:
    """Tells a model that it is being compiled. It may then draw its random numbers otherwise."""
    real = torch.compiler.is_compiling

    def is_compiling() -> bool:
        caller = sys._getframe(1).f_globals.get("__name__")
        return real() or not (is_library(caller) or str(caller).startswith("fusecheck."))

    return mock.patch.object(torch.compiler, "is_compiling", is_compiling)


def observed_calls(
    file: UserFile,
    compiler: Callable[[Site], Any] = lambda site: site.function,
    like: list[Observation] | None = None,
    *,
    read: Any = copy_of,
    around: Any = lambda index: contextlib.nullcontext(),
    setting: Any = contextlib.nullcontext,
    as_compiled: bool = False,
) -> tuple[list[Observation], BaseException | None]:
    """The file's calls, and what ended a script after them. `around(index)` surrounds each."""
    calls: list[Observation] = []
    compiled: dict[int, tuple[Site, Any]] = {}

    def visit(site: Site, args: Any, kwargs: Any, guards: list[torch.Tensor]) -> Any:
        if len(calls) == (len(like) if like else MOST_CALLS if file.is_script else -1):
            raise Stop
        eager = like[len(calls)] if like else None
        try:
            # Compiling must not change the numbers that a script draws later.
            with around(len(calls)), torch.random.fork_rng([0] * torch.cuda.is_initialized()):
                if id(site) not in compiled:
                    compiled[id(site)] = site, compiler(site)
                call = compiled[id(site)][1]
                with on_compiled_paths() if as_compiled else contextlib.nullcontext():
                    result, now = observe(site, call, (args, kwargs), read, eager, file.is_script)
        except (Exception, SystemExit) as error:
            raise Stop(error) from None
        intact = all(torch.equal(guard.cpu(), GUARD) for guard in guards)
        now.seen["mutation", "whether the memory around the inputs is intact"] = intact
        calls.append(now)
        if raised := (eager or now).raised:
            # The script goes on as it does in eager, unless the two have parted.
            raise raised if now.raised else Stop
        return result

    try:
        run_file(file, visit, setting)
        return calls, None
    except Stop as stop:
        if not stop.args:
            return calls, stop
        failure: BaseException = stop.args[0]
    except (Exception, SystemExit) as error:
        if not (calls and (file.is_script or calls[-1].raised)):
            raise
        return calls, error
    raise failure


def options_for(site: Site, backend: str, settings: dict[str, bool]) -> dict[str, Any]:
    """The options that a script gave its compiler, if `backend` takes them, and `settings`."""
    apart = ("thunder", "aoti")
    written_for = site.options.get("backend")
    is_own = written_for == backend if written_for in apart else backend != "thunder"
    given = {name: value for name, value in site.options.items() if is_own and name != "backend"}
    if backend == "thunder":
        return given | settings
    if backend == "aoti" and written_for == "aoti":
        return given | {"inductor_configs": given["inductor_configs"] | settings}
    if backend not in ("inductor", "aoti"):
        general = ("dynamic", "fullgraph") if "eager" in backend.split("_") else ()
        return {name: value for name, value in given.items() if name in general}
    if settings or backend == "aoti":
        of_mode = torch._inductor.list_mode_options(given.pop("mode", None) or "default")
        given["options"] = of_mode | (given.get("options") or {}) | settings
    if backend == "aoti":
        return {"dynamic": given.get("dynamic"), "inductor_configs": given["options"]}
    return given


def flattened(function: Any, compiler: Callable[[Any], Any]) -> Any:
    """`function`, compiled as a plain function of its inputs that returns a tuple of tensors."""
    rest: dict[str, Any] = {}

    def as_written(*inputs: Any) -> tuple[torch.Tensor, ...]:
        args, kwargs = tree_unflatten(list(inputs), rest["inputs"])
        leaves, rest["outputs"] = tree_flatten(function(*args, **kwargs))
        rest["others"] = {i: x for i, x in enumerate(leaves) if not isinstance(x, torch.Tensor)}
        return tuple(x for x in leaves if isinstance(x, torch.Tensor))

    compiled = compiler(as_written)

    def call(*args: Any, **kwargs: Any) -> Any:
        inputs, rest["inputs"] = tree_flatten((args, kwargs))
        returned = compiled(*inputs)
        if not isinstance(returned, tuple | list) or "others" not in rest:
            return returned
        leaves = list(returned)
        for place, other in rest["others"].items():
            leaves.insert(place, other)
        fits = len(leaves) == rest["outputs"].num_leaves
        return tree_unflatten(leaves, rest["outputs"]) if fits else leaves

    return call
