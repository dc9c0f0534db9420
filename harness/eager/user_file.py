"""Running a user's file afresh. Repro scripts quote this, so it needs only torch."""

import ast
import contextlib
import importlib.util
import linecache
import random
import sys
import types
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.utils._pytree import tree_map_only

from fusecheck.eager.packaging import deferred_packaging
from fusecheck.eager.reachable import is_plain_tensor, named_arguments, reachable_tensors

GUARD = torch.full([512], 0x6B, dtype=torch.uint8, device="cpu")


class UserFile(NamedTuple):
    text: str
    name: str
    device: str
    # A script makes its own calls. Any other file defines f, and make_inputs or CALLS.
    is_script: bool = False
    # Its globals, for a function that comes from a running program. Nothing is then seeded.
    given: dict[str, Any] | None = None


class Site(NamedTuple):
    """A function that the file has compiled, and the options that it gave."""

    function: Any
    options: dict[str, Any]


# Makes a call in the compiled function's place. The last argument holds the inputs' guard bands.
Visit = Callable[[Site, tuple[Any, ...], dict[str, Any], list[torch.Tensor]], Any]


class WithoutChecks(ast.NodeTransformer):
    """Runs a script's main block, and keeps its assertions from ending it."""

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return ast.copy_location(ast.Expr(node.test), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        is_main = ast.unparse(node) in ("__name__ == '__main__'", "'__main__' == __name__")
        return ast.copy_location(ast.Constant(True), node) if is_main else node


class CompiledModule(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, call: Any) -> None:
        super().__init__()
        self._orig_mod, self.forward = module, call

    def __getattr__(self, name: str) -> Any:
        module = super().__getattr__("_orig_mod")
        return module if name == "_orig_mod" else getattr(module, name)


def seed(file: UserFile) -> None:
    if file.given:
        return
    torch.manual_seed(0)
    random.seed(0)
    if importlib.util.find_spec("numpy"):
        importlib.import_module("numpy.random").seed(0)


@contextlib.contextmanager
def loaded(file: UserFile, visit: Visit | None) -> Iterator[dict[str, Any]]:
    """The file's globals once it has run. `visit` gets its calls of what it compiles."""
    module = types.ModuleType(f"user_file_{uuid.uuid4().hex}")
    module.__file__, depth = file.name, [0]

    def stand_in(real: Any, **fixed: Any) -> Any:
        def compiler(model: Any = None, **options: Any) -> Any:
            caller = sys._getframe(1).f_globals["__name__"]
            if depth[0] or (caller.startswith("torch.") and not caller.endswith("modules.module")):
                return real(model, **options)
            if model is None:
                return lambda function: compiler(function, **options)
            site = getattr(model, "site", None)
            site = Site(site.function if isinstance(site, Site) else model, options | fixed)

            def call(*args: Any, **kwargs: Any) -> Any:
                if depth[0] or not visit:
                    return model(*args, **kwargs)
                depth[0] += 1
                try:
                    return visit(site, args, kwargs, [])
                finally:
                    depth[0] -= 1

            compiled = CompiledModule(model, call) if isinstance(model, torch.nn.Module) else call
            vars(compiled).update(site=site, __wrapped__=model)
            return compiled

        return compiler

    lines = file.text.splitlines(keepends=True)
    linecache.cache[file.name] = (len(file.text), None, lines, file.name)
    tree = ast.parse(file.text, file.name)
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.enter_context(torch.enable_grad())
        # Dynamo and dataclasses look a function's module up by name.
        sys.modules[module.__name__] = module
        stack.callback(sys.modules.pop, module.__name__)
        with contextlib.ExitStack() as patches:
            patches.enter_context(mock.patch.object(torch, "compile", stand_in(torch.compile)))
            if "thunder" in file.text:
                if "thunder" not in sys.modules and not importlib.util.find_spec("thunder"):
                    sys.modules["thunder"] = mock.MagicMock()
                    stack.callback(sys.modules.pop, "thunder")
                jit = stand_in(importlib.import_module("thunder").jit, backend="thunder")
                patches.enter_context(mock.patch("thunder.jit", jit))
            if "aoti_" in file.text and file.is_script:
                patches.enter_context(deferred_packaging(stand_in(None), lambda: not depth[0]))
            if file.is_script:
                tree = WithoutChecks().visit(tree)
                patches.enter_context(mock.patch("torch.testing.assert_close"))
                patches.enter_context(mock.patch("sys.argv", [file.name]))
                # The script may call backward() on a graph that has been differentiated.
                patches.enter_context(mock.patch("torch._functorch.config.donated_buffer", False))
            seed(file)
            vars(module).update(file.given or {})
            exec(compile(tree, file.name, "exec", dont_inherit=True), vars(module))
        yield vars(module)


def made_arguments(function: Any, made: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A maker returns the arguments in order, or by name, or the only one."""
    if isinstance(made, dict) and made.keys() & named_arguments(function, [None] * 99, {}).keys():
        return (), made
    return (tuple(made) if isinstance(made, tuple | list) else (made,)), {}


def placed(function: Any, given: Any, device: str) -> tuple[Any, list[torch.Tensor]]:
    """The arguments on the device, in copies of their storages between guard bands."""
    for x in reachable_tensors({"f": function, "inputs": given}).values():
        if type(x) is not torch.Tensor and x.device.type != device:
            x.data = x.data.to(device)
    kept = set()
    for x in reachable_tensors({"f": function}).values():
        if x.device.type != device and x.dim():
            x.data = x.data.to(device)
        kept.add(x.untyped_storage())
    copies: dict[Any, torch.Tensor] = {}
    made: dict[int, torch.Tensor] = {}
    guards = []

    def copied(x: torch.Tensor) -> torch.Tensor:
        if not is_plain_tensor(x) or type(x) is not torch.Tensor or x.untyped_storage() in kept:
            return x
        if (storage := x.untyped_storage()) not in copies:
            body = GUARD.new_empty(0, device=x.device).set_(storage).cpu()
            padded, edge = torch.cat([GUARD, body, GUARD]).to(device), len(GUARD)
            guards.extend([padded[:edge], padded[-edge:]])
            inner = padded.untyped_storage()[edge : len(padded) - edge]
            copies[storage] = padded.new_empty(0, dtype=x.dtype).set_(inner)
        flat = (
            copies[storage] if copies[storage].dtype == x.dtype else copies[storage].view(x.dtype)
        )
        view = flat.as_strided(x.shape, x.stride(), x.storage_offset())
        view = view.conj() if x.is_conj() else view
        view = torch._neg_view(view) if x.is_neg() else view
        return made.setdefault(id(x), view.detach().requires_grad_() if x.requires_grad else view)

    return tree_map_only(torch.Tensor, copied, given), guards


@contextlib.contextmanager
def restored(x: torch.Tensor) -> Iterator[None]:
    """Undoes what a run does to a tensor, which may belong to an imported module and outlive it."""
    grad = x.grad if x.is_leaf else None
    with torch._C.DisableTorchFunctionSubclass():
        saved = [(each.data, each.detach().clone()) for each in (x, grad) if each is not None]
    try:
        yield
    finally:
        for each, old in saved:
            if each.shape == old.shape and ((each != old) & (old == old)).any():
                with contextlib.suppress(RuntimeError):
                    each.copy_(old)
        if x.is_leaf and x.grad is not grad:
            x.grad = grad


def run_file(file: UserFile, visit: Visit, setting: Any = contextlib.nullcontext) -> None:
    """Hand each of the file's calls to `visit`. `setting()` surrounds what makes their inputs."""
    with contextlib.ExitStack() as stack:
        with contextlib.nullcontext() if file.is_script else setting():
            names = stack.enter_context(loaded(file, visit if file.is_script else None))
        if file.is_script:
            return
        site = getattr(names["f"], "site", None)
        site = site if isinstance(site, Site) else Site(names["f"], {})
        for maker in names.get("CALLS") or [names["make_inputs"]]:
            seed(file)
            with setting():
                given = made_arguments(site.function, maker())
            (args, kwargs), guards = placed(site.function, given, file.device)
            for x in reachable_tensors({"f": site.function, "inputs": given}).values():
                stack.enter_context(restored(x))
            visit(site, args, kwargs, guards)
