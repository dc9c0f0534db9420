"""Faulty kernels, each made by one mechanical edit of a correct one."""

import ast
import random
from pathlib import Path

OWN = sorted(Path(__file__).with_name("own").glob("*.py"))


def edits(node):
    """The kind of each edit that applies to `node`, and the text that takes its place."""
    text = ast.unparse(node)
    match node:
        case ast.Call(ast.Attribute(x, "contiguous")):
            yield "stride", ast.unparse(x)
        case ast.Call(ast.Attribute(ast.Name(x), "stride"), [ast.Constant(axis)]):
            yield "stride", f"{x}.shape[{axis + 1}:].numel()"
        case ast.Call(ast.Attribute(_, "cdiv"), [a, b]):
            yield "bound", f"{ast.unparse(a)} // {ast.unparse(b)}"
        case ast.Compare(a, [ast.Lt()], [b]):
            yield "bound", f"{ast.unparse(a)} <= {ast.unparse(b)}"
        case ast.Call(ast.Attribute(_, "zeros" | "to")) if text.endswith("tl.float32)"):
            yield "precision", text.removesuffix("32)") + "16)"
        case ast.Constant("ieee"):
            yield "precision", "'tf32'"
        case ast.Call(ast.Attribute(ast.Name("tl"), "load" | "store" | "atomic_add" as op)):
            if any(keyword.arg == "mask" for keyword in node.keywords):
                yield "mask", ast.unparse(ast.Call(node.func, node.args, []))
            if "other=-float('inf')" in text:
                yield "mask", text.replace("other=-float('inf')", "other=0")
            if op == "atomic_add":
                yield "other", text.replace("atomic_add", "store")
        case ast.Attribute(_, "new_zeros" | "zeros_like"):
            yield "other", text.replace("zeros", "empty")
        case ast.Call(ast.Attribute(_, "empty_like"), [x]):
            yield "other", f"{ast.unparse(x)}.data"


def all_faults():
    for path in OWN:
        lines = path.read_text().split("\n")
        checked = "\n".join(lines).partition("def reference")[0]
        for node in ast.walk(ast.parse(checked)):
            for kind, new in edits(node):
                row, end = node.lineno - 1, node.end_lineno - 1
                line = lines[row][: node.col_offset] + new + lines[end][node.end_col_offset :]
                name = f"{path.stem}:{node.lineno}: {ast.unparse(node)} -> {new}"
                yield kind, name, "\n".join([*lines[:row], line, *lines[end + 1 :]])


def faults(each, seed):
    """A random sample, with `each` faults of each kind."""
    found = list(all_faults())
    random.Random(seed).shuffle(found)
    kinds = sorted({kind for kind, *_ in found})
    return [fault for kind in kinds for fault in [f for f in found if f[0] == kind][:each]]
