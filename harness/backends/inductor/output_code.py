"""The code that Inductor generates, and dry runs, which stop short of building it."""

import contextlib
import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

from torch._inductor.graph import GraphLowering

# Comments hold paths and counters, and the end is a harness for benchmarks.
_INCIDENTAL = re.compile(
    r"^ *(?:# |// ).*\n|  # .*|^def (?:get_args|benchmark_compiled_module)\((?s:.*)", re.MULTILINE
)


def without_incidentals(code: str) -> str:
    return _INCIDENTAL.sub("", code)


@contextlib.contextmanager
def generating(dry: bool) -> Iterator[list[str]]:
    """In a dry run ATen runs the graph, as it is after the passes, in place of the code."""
    codes: list[str] = []
    build = GraphLowering._compile_to_module_lines

    def watched(graph: GraphLowering, code: Any) -> Any:
        codes.append(without_incidentals(code.value))
        if not dry:
            return build(graph, code)
        module = graph.orig_gm
        return SimpleNamespace(call=lambda inputs: module(*inputs), __file__=__file__)

    with mock.patch.object(GraphLowering, "_compile_to_module_lines", watched):
        yield codes
