"""A build's files, and loading other text in their place. This needs no torch, so it is quick."""

import importlib.util
import linecache
import os
import sys
import zlib
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType

_SUFFIXES = (".py", ".so")
# A library's build id lies in its first pages, and reading gigabytes would take too long.
_HEAD_BYTES = 2**16


def files_of(packages: Iterable[str]) -> dict[str, Path]:
    """The packages' sources and libraries, by their paths as imports would spell them."""
    files: dict[str, Path] = {}
    for spec in filter(None, map(importlib.util.find_spec, packages)):
        for root in map(Path, spec.submodule_search_locations or [spec.origin or ""]):
            # A build may be a tree of links into another.
            walked = os.walk(root, followlinks=True)
            paths = [f"{top}/{n}" for top, _, names in walked for n in names] or [str(root)]
            start = len(str(root)) - len(root.name)
            files |= {path[start:]: Path(path) for path in paths if path.endswith(_SUFFIXES)}
    return files


def digests(packages: Iterable[str]) -> dict[str, int]:
    def digest(path: Path) -> int:
        with path.open("rb") as file:
            data = file.read(-1 if path.suffix == ".py" else _HEAD_BYTES)
        return zlib.crc32(data, path.stat().st_size)

    return {name: digest(path) for name, path in files_of(packages).items() if path.exists()}


def contents(packages: Iterable[str], names: Iterable[str]) -> dict[str, bytes]:
    files = files_of(packages)
    return {name: files[name].read_bytes() for name in names if name in files}


def python_version() -> str:
    return "{}.{}".format(*sys.version_info)


class Overlay:
    """An import hook that gives these files other text. Nothing on disk changes."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = texts

    def __call__(self) -> None:
        sys.meta_path.insert(0, self)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        stem = fullname.replace(".", "/")
        name = next((n for n in (f"{stem}.py", f"{stem}/__init__.py") if n in self._texts), None)
        if name is None:
            return None
        if path:
            origin = f"{next(iter(path))}/{name[stem.rindex('/') + 1 :]}"
        else:
            others = (finder for finder in sys.meta_path if finder is not self)
            spec = next(filter(None, (finder.find_spec(fullname, None) for finder in others)))
            origin = str(spec.origin)
        text = self._texts[name]
        # For tracebacks, and for Triton, which compiles a function from its source.
        linecache.cache[origin] = (len(text), None, text.splitlines(keepends=True), origin)

        class Loader(SourceFileLoader):
            def get_code(self, fullname: str) -> CodeType:
                return compile(text, origin, "exec", dont_inherit=True)

        loader = Loader(fullname, origin)
        return importlib.util.spec_from_file_location(fullname, origin, loader=loader)
