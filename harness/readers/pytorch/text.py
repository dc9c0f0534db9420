"""A user's source text, edited to run on the device under test. Every line keeps its number."""

import ast
import re
from collections.abc import Iterator

from fusecheck.readers.pytorch.devices import names_cuda

_FACTORY = re.compile(r"torch\.(arange|empty|eye|full|linspace|ones|tensor|zeros)")

# Where the replaced text starts and ends, as a line and a byte in it, and the new text.
_Edit = tuple[tuple[int, int], tuple[int, int], str]


def text_for_device(text: str, device: str) -> str:
    """`text` edited for `device`. Unlike a mode, that leaves nothing to trip a compiler."""
    tree = ast.parse(text)
    edits = _off_the_gpu(tree) if device == "cpu" else _onto_the_gpu(text, tree, device)
    lines = text.encode().split(b"\n")
    for (first, start), (last, end), new in sorted(edits, reverse=True):
        joined = lines[first - 1][:start] + new.encode() + b"\n" * (last - first)
        lines[first - 1 : last] = (joined + lines[last - 1][end:]).split(b"\n")
    return b"\n".join(lines).decode()


def _end(node: ast.expr, back: int = 0) -> tuple[int, int]:
    return node.end_lineno or 0, (node.end_col_offset or 0) - back


def _off_the_gpu(tree: ast.Module) -> Iterator[_Edit]:
    skipped = {id(p) for n in ast.walk(tree) if isinstance(n, ast.JoinedStr) for p in ast.walk(n)}
    for node in ast.walk(tree):
        if id(node) in skipped:
            continue
        if isinstance(node, ast.Constant) and names_cuda(node.value):
            yield (node.lineno, node.col_offset), _end(node), '"cpu"'
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "cuda":
            # Its arguments go with it, and edits must not overlap.
            skipped.update(id(p) for a in (*node.args, *node.keywords) for p in ast.walk(a))
            yield _end(node.func, len("cuda")), _end(node, 1), "cpu("
        elif isinstance(node, ast.keyword) and node.arg == "device" and _is_gpu(node.value):
            yield (node.value.lineno, node.value.col_offset), _end(node.value), '"cpu"'


def _is_gpu(node: ast.expr) -> bool:
    """Whether `node` names a GPU by its number, alone or in an f-string."""
    return bool(re.fullmatch(r"\d+|f'cuda:\{[^{}]*\}'", ast.unparse(node)))


def _onto_the_gpu(text: str, tree: ast.Module, device: str) -> Iterator[_Edit]:
    """Edits that put the tensors that `f` makes on `device`, where its inputs are."""
    functions = [n for n in tree.body if isinstance(n, ast.FunctionDef) and n.name == "f"]
    for node in (inner for function in functions for inner in ast.walk(function)):
        if isinstance(node, ast.Call) and _FACTORY.fullmatch(ast.unparse(node.func)):
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            if arguments and not any(keyword.arg in ("device", None) for keyword in node.keywords):
                call = re.sub(r"#.*", "", ast.get_source_segment(text, node) or "")
                comma = "" if re.search(r",\s*\)\Z", call) else ", "
                yield _end(node, 1), _end(node, 1), f'{comma}device="{device}"'
