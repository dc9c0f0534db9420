"""What a user's function uses that bears on how it can be checked."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch

from fusecheck.eager.aten import EagerMode, leaves_of, tensors_of
from fusecheck.eager.packaging import changed_settings
from fusecheck.eager.reachable import is_library, is_wrapper

INDUCTOR_CONFIG = "torch._inductor.config"
_CONFIGS = (INDUCTOR_CONFIG, "torch._dynamo.config", "torch._functorch.config")
# Set by us, for scripts.
_OURS = ("torch._functorch.config", "donated_buffer")
_OWN_NAMESPACES = ("aten", "prim", "prims", "profiler", "higher_order")


def settings_now() -> dict[tuple[str, str], Any]:
    return {(m, name): value for m in _CONFIGS for name, value in changed_settings(m).items()}


class Census(EagerMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # Custom ops and Triton kernels, which eager and compiled code run alike.
        self.kernels: set[str] = set()
        self.subclasses: set[str] = set()
        # By config module and name, what the file has changed by the time of a call.
        self.settings: dict[tuple[str, str], Any] = {}
        self._usual = settings_now()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        """Surrounds one call."""
        for key, value in settings_now().items():
            if key != _OURS and (key not in self._usual or self._usual[key] != value):
                self.settings[key] = value
        with self, self._watching_triton():
            yield

    def _watching_triton(self) -> Any:
        if not (jit := sys.modules.get("triton.runtime.jit")):
            return contextlib.nullcontext()
        run = jit.JITFunction.run

        def watched(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            self.kernels.update([kernel.__name__] * (not is_library(kernel.fn.__module__)))
            return run(kernel, *args, **kwargs)

        return mock.patch.object(jit.JITFunction, "run", watched)

    def __torch_dispatch__(
        self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        regions = (x for x in leaves_of(args) if isinstance(x, torch.fx.GraphModule))
        graphs = (
            m.graph for x in regions for m in x.modules() if isinstance(m, torch.fx.GraphModule)
        )
        for each in (op, *(node.target for graph in graphs for node in graph.nodes)):
            if isinstance(each, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
                namespace, name = str(each).split(".")[:2]
                self.kernels.update([f"{namespace}::{name}"] * (namespace not in _OWN_NAMESPACES))
        result = op(*args, **(kwargs or {}))
        for x in tensors_of((args, kwargs, result)):
            is_own = is_wrapper(x) or not is_library(type(x).__module__)
            if is_own and not torch.compiler.is_compiling():
                self.subclasses.add(type(x).__name__)
        return result
