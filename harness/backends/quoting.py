"""Our own modules as text, for scripts that must run without fusecheck."""

import ast
import functools
import importlib
import inspect


@functools.cache
def quoted(modules: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Their imports of others than fusecheck, and their bodies."""
    imports, bodies = set[str](), []
    for module in modules:
        source = inspect.getsource(importlib.import_module(module))
        found = [n for n in ast.parse(source).body if isinstance(n, ast.Import | ast.ImportFrom)]
        imports.update(line for line in map(ast.unparse, found) if "fusecheck" not in line)
        bodies.append("\n".join(source.split("\n")[found[-1].end_lineno :]).lstrip("\n"))
    imports.discard("import torch")
    return tuple(sorted(imports, key=lambda line: (line.startswith("from"), line))), tuple(bodies)
