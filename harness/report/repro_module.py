"""A user's file as the top of a repro script, where it must run as it did when checked."""

import ast
import builtins
import symtable
import textwrap
from importlib.machinery import PathFinder
from pathlib import Path

from fusecheck.backends.base import SEARCH_CURRENT_FOLDER

_MAIN_TESTS = ("__name__ == '__main__'", "'__main__' == __name__")


def module_source(text: str, preamble: str) -> str:
    """`text` after `preamble`, with its imports in reach and without its own main block."""
    tree, lines = ast.parse(text), text.split("\n")
    start = 0
    for node in reversed(tree.body):
        if isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_TESTS:
            stand_in = ["if False:", "    pass"] if node.orelse else []
            lines[node.lineno - 1 : node.body[-1].end_lineno] = stand_in
        elif isinstance(node, ast.ImportFrom) and node.module == "__future__":
            start = max(start, node.end_lineno or 0)
    search = [SEARCH_CURRENT_FOLDER] if _imports_from_current_folder(tree) else []
    lines[start:start] = [preamble, *search]
    return "\n".join(lines).strip("\n") + "\n"


def enclosed(driver: str, module: str) -> str:
    """`driver` in a function, so that it neither rebinds the user's globals nor is misled by them.

    It gets the user's `f` as `as_written`.
    """
    used = {node.id for node in ast.walk(ast.parse(driver)) if isinstance(node, ast.Name)}
    # A star import, such as numpy's, may hide any builtin.
    has_star = any(isinstance(n, ast.alias) and n.name == "*" for n in ast.walk(ast.parse(module)))
    if hidden := vars(builtins).keys() & (used if has_star else used & global_names(module)):
        driver = f"from builtins import {', '.join(sorted(hidden))}\n{driver}"
    name = "fusecheck_repro"
    while name in module:
        name += "_"
    return f"def {name}(as_written):\n{textwrap.indent(driver, '    ')}\n\n{name}(f)\n"


def global_names(source: str) -> set[str]:
    symbols = symtable.symtable(source, "repro.py", "exec").get_symbols()
    return {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}


def _imports_from_current_folder(tree: ast.Module) -> bool:
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.append(node.module)
    return any(PathFinder.find_spec(name.partition(".")[0], [str(Path.cwd())]) for name in modules)
