"""The code that AOTInductor generates, and dry runs, which spare the C++ compiler."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._inductor.graph import GraphLowering

from fusecheck.backends.inductor.output_code import without_incidentals


class _Generated(BaseException):
    """Ends a compile, through the handlers that would wrap an Exception."""


@contextlib.contextmanager
def generating(dry: bool) -> Iterator[list[str]]:
    """In a dry run ATen runs the graph, as it is after the passes, in place of a package."""
    codes: list[str] = []
    generate = GraphLowering.codegen_with_cpp_wrapper
    package = torch._inductor.aoti_compile_and_package

    def watched(graph: GraphLowering) -> Any:
        parts = generate(graph)
        codes.extend(without_incidentals(part.value) for part in parts)
        if dry:
            raise _Generated(graph.orig_gm)
        return parts

    def graph_of(*args: Any, **kwargs: Any) -> Any:
        try:
            return package(*args, **kwargs)
        except _Generated as generated:
            module = generated.args[0]
            # The module's own code expects the user's nested arguments.
            return lambda *inputs: torch.fx.Interpreter(module).run(
                *inputs, enable_io_processing=False
            )

    unbuilt = mock.patch.multiple(
        torch._inductor, aoti_compile_and_package=graph_of, aoti_load_package=lambda graph: graph
    )
    with (
        mock.patch.object(GraphLowering, "codegen_with_cpp_wrapper", watched),
        unbuilt if dry else contextlib.nullcontext(),
    ):
        yield codes


def dry(build: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return generating(dry=True)(build)
