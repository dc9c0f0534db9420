"""A user's file as the top of a repro script, where it must run as it did when checked."""

import ast
import builtins
import symtable
from importlib.machinery import PathFinder
from pathlib import Path

from fusecheck.backends.base import SEARCH_CURRENT_FOLDER
from fusecheck.readers.pytorch.module import SEED
from fusecheck.readers.pytorch.text import text_for_device

_MAIN_TESTS = ("__name__ == '__main__'", "'__main__' == __name__")


def module_source(text: str, device: str) -> str:
    """Seeded, with its imports in reach, and without its own main block."""
    text = text_for_device(text, device)
    tree, lines = ast.parse(text), text.split("\n")
    header_end = 0
    for node in reversed(tree.body):
        if isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_TESTS:
            if node.orelse:
                lines[node.lineno - 1 : node.body[-1].end_lineno] = ["if False:", "    pass"]
            else:
                del lines[node.lineno - 1 : node.end_lineno]
        elif isinstance(node, ast.ImportFrom) and node.module == "__future__":
            header_end = max(header_end, node.end_lineno or 0)
    header = [SEARCH_CURRENT_FOLDER] if _imports_from_current_folder(tree) else []
    lines[header_end:header_end] = [*header, f"import torch\n\ntorch.manual_seed({SEED})\n"]
    return "\n".join(lines)


def global_names(source: str) -> set[str]:
    symbols = symtable.symtable(source, "repro.py", "exec").get_symbols()
    return {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}


def hidden_builtins(source: str) -> set[str]:
    """A star import, such as numpy's, may hide any."""
    has_star = any(isinstance(n, ast.alias) and n.name == "*" for n in ast.walk(ast.parse(source)))
    return set(vars(builtins)) if has_star else global_names(source) & set(vars(builtins))


def _imports_from_current_folder(tree: ast.Module) -> bool:
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.append(node.module)
    return any(PathFinder.find_spec(name.partition(".")[0], [str(Path.cwd())]) for name in modules)
