"""Building a graph's C++ kernels as one library, since g++ takes most of a second to begin each."""

import contextlib
import functools
import re
from array import array
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from torch._inductor.async_compile import AsyncCompile

# Templates bring definitions of their own, which might clash.
_PLAIN = re.compile(r'\s*(#include [<"].*)\s*extern "C"\s+void\s+kernel(\((?s:.*))')
_WORD = re.compile(r".*\*|(const )?int64_t")

Build = Callable[[list[str], str], Any]


class _Library:
    """Its kernels keep their text and their flags. It is built when the first is called."""

    def __init__(self, build: Build, header: str) -> None:
        self._build, self._definitions, self._cases = build, [header], list[str]()
        self.is_built = False

    def add(self, types: list[str], definition: str) -> Callable[..., None]:
        number = len(self._cases)
        self._definitions.append(f"__attribute__((noinline)) void kernel{number}{definition}")
        arguments = ", ".join(f"({each})((int64_t*)words)[{i}]" for i, each in enumerate(types))
        self._cases.append(f"case {number}: return kernel{number}({arguments});")

        def call(*values: Any) -> None:
            pairs = zip(types, values, strict=True)
            words = array("q", (x.data_ptr() if "*" in each else x for each, x in pairs))
            self._entry(number, words.buffer_info()[0])

        return call

    @functools.cached_property
    def _entry(self) -> Any:
        self.is_built = True
        entry = 'extern "C" void kernel(int64_t number, int64_t words) { switch (number) {'
        source = "\n".join([*self._definitions, entry, *self._cases, "} }\n"])
        return self._build(["int64_t", "int64_t"], source)


@contextlib.contextmanager
def unity_build() -> Iterator[None]:
    build, libraries = AsyncCompile.cpp_pybinding, dict[str, _Library]()

    def built(compiler: AsyncCompile, types: list[str], source: str) -> Any:
        kernels = {"kernel": build(compiler, types, source)}
        compiler.wait(kernels)
        return kernels["kernel"]

    def deferred(compiler: AsyncCompile, types: list[str], source: str) -> Any:
        if not ((plain := _PLAIN.match(source)) and all(map(_WORD.fullmatch, types))):
            return build(compiler, types, source)
        header, definition = plain.groups()
        if header not in libraries or libraries[header].is_built:
            libraries[header] = _Library(functools.partial(built, compiler), header)
        return libraries[header].add(types, definition)

    with mock.patch.object(AsyncCompile, "cpp_pybinding", deferred):
        yield
