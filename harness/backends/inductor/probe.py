"""Watching Inductor's passes, decompositions and lowerings, and switching them off by name.

These are the hooks of torch's CompilerBisector. Its own search numbers each application and keeps
its state on disk, where a cause needs names that stay the same from one case to the next.
"""

import contextlib
import difflib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from torch._functorch import config as autograd_config
from torch._inductor import config
from torch._inductor.compiler_bisector import CompilerBisector
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from fusecheck.backends.inductor.parts import DECOMPOSITION, LOWERING, PARTS_FILE, PASS, VECTORS


class Probe:
    def __init__(self, without: Collection[str], folder: str = "") -> None:
        """`without` holds parts such as "pass remove_noop_ops". Artifacts go to `folder`."""
        self._without, self._folder = without, folder

    def call(self, compiled: Callable[..., Any], inputs: list[Any]) -> Any:
        with self._hooked():
            return compiled(*inputs)

    @contextlib.contextmanager
    def _hooked(self) -> Iterator[None]:
        observer = GraphTransformObserver
        with (
            mock.patch.object(CompilerBisector, "disable_subsystem", self._is_disabled),
            mock.patch.object(observer, "apply_gm_pass", self._watched(observer.apply_gm_pass)),
            mock.patch.object(
                observer, "apply_graph_pass", self._watched(observer.apply_graph_pass)
            ),
            mock.patch.object(
                GraphLowering, "save_output_code", lambda code: self._save("output_code.py", code)
            ),
            # Or the backward graph would be compiled after the call, and so go unwatched.
            autograd_config.patch(force_non_lazy_backward_lowering=True),
            config.patch({"cpp.simdlen": 1} if VECTORS in self._without else {}),
        ):
            yield

    def _is_disabled(self, backend: str, subsystem: str, describe: Any = None) -> bool:
        if subsystem == "decomposition":
            name = describe().partition("op='")[2].partition("'")[0]
            part = f"{DECOMPOSITION} {name}"
        elif subsystem == "lowerings":
            overload = str(V.graph.current_node.target)
            part = f"{LOWERING} {overload.rpartition('.')[0]}"
        else:
            return False
        self._save(PARTS_FILE, part)
        return part in self._without

    def _watched(self, apply: Callable[..., Any]) -> Callable[..., Any]:
        def watched(observer: GraphTransformObserver, function: Any) -> Any:
            name = observer.passname
            if f"{PASS} {name}" in self._without:
                return None
            before, after = _source(observer), ""
            try:
                result = apply(observer, function)
                after = _source(observer)
                return result
            finally:
                # A pass that raised has changed the graph, too.
                if after != before:
                    self._save(PARTS_FILE, f"{PASS} {name}")
                    old, new = before.splitlines(), after.splitlines()
                    change = difflib.unified_diff(old, new, "before", "after", n=999, lineterm="")
                    self._save(f"{name}.diff", "\n".join(change))

        return watched

    def _save(self, name: str, text: str) -> None:
        # At once, since the process may not live to see the end of the call.
        if self._folder:
            with Path(self._folder, name).open("a", encoding="utf-8") as file:
                file.write(text + "\n")


def _source(observer: GraphTransformObserver) -> str:
    return "\n".join(filter(None, (node.format_node() for node in observer.gm.graph.nodes)))
