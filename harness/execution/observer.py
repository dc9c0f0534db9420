"""Watching which outcomes of the conditions in a compiler's Python a request reaches."""

import contextlib
import functools
import gc
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType

from fusecheck.execution.probes import Reached, probed


class Observer:
    """Keeps a probed twin of each function's code. Outside `watching`, the compiler is as ever."""

    def __init__(self) -> None:
        self._reached = Reached()
        self.names: set[str] = set()
        self._files: list[re.Pattern[str]] = []
        self._twins: dict[FunctionType, tuple[CodeType, CodeType]] = {}
        self._modules = 0

    def prepare(self, files: str) -> None:
        """`files` matches the start of names such as "torch/_inductor/ir.py"."""
        if (pattern := re.compile(files)) not in self._files:
            self._files.append(pattern)
            self._modules = 0
            self._adopt()

    def _adopt(self) -> None:
        """In a child, the collector lists only what is newer than the fork."""
        if not self._files or self._modules == len(sys.modules):
            return
        self._modules = len(sys.modules)
        made: dict[int, CodeType] = {}
        watched_file = functools.cache(self._watched_file)
        for each in gc.get_objects():
            if type(each) is not FunctionType or each in self._twins:
                continue
            code, module = each.__code__, each.__globals__
            if code.co_filename != module.get("__file__"):
                continue
            file = watched_file(module.get("__name__", ""), code.co_filename)
            # A function that was made while watching has its probes already.
            if file and Reached not in map(type, code.co_consts):
                if id(code) not in made:
                    made[id(code)] = probed(code, file, self._reached, self.names)
                self._twins[each] = code, made[id(code)]

    def _watched_file(self, module: str, path: str) -> str:
        file = module.replace(".", "/") + "/__init__" * path.endswith("/__init__.py") + ".py"
        return file if any(pattern.match(file) for pattern in self._files) else ""

    @contextlib.contextmanager
    def watching(self) -> Iterator[set[str]]:
        """Gives a set that holds, afterwards, the names of what was reached."""
        self._adopt()
        self._reached.clear()
        for function, (_, twin) in self._twins.items():
            function.__code__ = twin
        try:
            yield self._reached
        finally:
            for function, (code, _) in self._twins.items():
                function.__code__ = code


OBSERVER = Observer()


def prepare(files: str) -> None:
    OBSERVER.prepare(files)


def all_names() -> frozenset[str]:
    return frozenset(OBSERVER.names)
