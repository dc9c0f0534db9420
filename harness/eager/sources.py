"""Where in a user's model the op that is running was written."""

import sys
from collections.abc import Iterator
from types import FrameType

import torch

from fusecheck.eager.reachable import is_library
from fusecheck.ir.case import Source

# What calls a user's file. The frames beyond it are those of whoever called us.
_OUTERMOST = "run_file"


class Locator:
    """Gives each op's source. That of an op of the backward pass is its forward op's."""

    def __init__(self) -> None:
        self._by_autograd_node: dict[int, Source | None] = {}

    def __call__(self) -> Source | None:
        if node := torch._C._current_autograd_node():
            return self._by_autograd_node.get(node._sequence_nr()) or _running_source()
        source = _running_source()
        # Autograd has numbered this op's node by the time that the op reaches a dispatch mode.
        self._by_autograd_node.setdefault(torch._C._autograd._get_sequence_nr() - 1, source)
        return source


def _running_source() -> Source | None:
    frames = list(_frames())
    own = [frame for frame in frames if not is_library(frame.f_globals["__name__"])]
    # A model that is made only of torch's layers has no other line to show.
    frame = next(iter(own or (f for f in frames if f.f_code.co_name == "forward")), None)
    if frame is None:
        return None
    receivers = (frame.f_locals.get("self") for frame in frames)
    modules = [x for x in receivers if isinstance(x, torch.nn.Module) and not _is_ours(type(x))]
    paths = (n for root in modules[::-1] for n, x in root.named_modules() if x is modules[0])
    # A file's name need not be UTF-8.
    file = frame.f_code.co_filename.encode(errors="backslashreplace").decode()
    return Source(file, frame.f_lineno, next(paths, ""))


def _frames() -> Iterator[FrameType]:
    """The stack from the inside out, less our own frames and those of generated code."""
    frame: FrameType | None = sys._getframe()
    while frame:
        is_ours = frame.f_globals.get("__name__", "").startswith("fusecheck.")
        if is_ours and frame.f_code.co_name == _OUTERMOST:
            return
        if not is_ours and "__name__" in frame.f_globals and frame.f_code.co_filename[0] != "<":
            yield frame
        frame = frame.f_back


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("fusecheck.")
