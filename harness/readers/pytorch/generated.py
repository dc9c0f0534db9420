"""The files that compilers and fusecheck write, as files that define `f` and its inputs."""

import ast
import re
import zipfile
from pathlib import Path

from fusecheck.errors import UsageError

_READ_ARGUMENTS = """

f = mod


def make_inputs():
    from torch._dynamo.debug_utils import InputReader

    reader = InputReader(save_dir={folder})
    load_args(reader)
    return reader.args
"""
_EXPORTED = """\
import torch

program = torch.export.load({path!r})
module = program.module()


def f(args, kwargs):
    return module(*args, **kwargs)


def make_inputs():
    if program.example_inputs is None:
        raise ValueError("the archive holds no example inputs")
    return program.example_inputs
"""
_MAKER = re.compile(r"make_inputs(_\d+)?")


def exported_program_file(path: Path) -> str:
    """A file that loads the .pt2 archive. Raises UsageError for one without a program."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile as error:
        raise UsageError(f"{path} is a damaged archive: {error}. Save it again.") from None
    has_program = any(re.search(r"(^|/)models/[^/]+\.json$", name) for name in names)
    if not has_program and any("data/aotinductor/" in name for name in names):
        raise UsageError(
            f"{path} is an AOTInductor package. It holds compiled code, and no program to compare "
            "that with. Check the script that packages the model, or a .pt2 from "
            "torch.export.save with --backend aoti."
        )
    return _EXPORTED.format(path=str(path.resolve()))


def as_case_file(text: str) -> str:
    """`text` itself, unless it is fx_graph_runnable.py or a repro.py. Lines keep their numbers."""
    tree = ast.parse(text)
    functions = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    values = {
        ast.unparse(node.targets[0]): node.value
        for node in tree.body
        if isinstance(node, ast.Assign)
    }
    if "load_args" in functions and "mod" in values and "f" not in {*functions, *values}:
        # The minifier keeps the inputs' data in a folder, which seldom travels with its script.
        folders = (
            node.value.value
            for node in ast.walk(tree)
            if isinstance(node, ast.keyword)
            and node.arg == "save_dir"
            and isinstance(node.value, ast.Constant)
        )
        folder = next((f for f in folders if isinstance(f, str) and Path(f).is_dir()), None)
        return text + _READ_ARGUMENTS.format(folder=repr(folder))
    if "defect_is" in functions and isinstance(source := values.get("SOURCE"), ast.Constant):
        return str(source.value)
    if any(map(_MAKER.fullmatch, functions)) and "expected_inputs" in values:
        return _without_its_trial(text, tree)
    return text


def _without_its_trial(text: str, tree: ast.Module) -> str:
    """A case's repro.py, down to its functions and the order of its calls."""
    lines, calls = text.split("\n"), []
    for node in tree.body:
        source = ast.unparse(node)
        if isinstance(node, ast.FunctionDef | ast.ClassDef) or re.match(
            "import (torch|triton)|(device|guards) =", source
        ):
            continue
        if not source.startswith(("expected", "f(")):
            calls += [match[0] for match in _MAKER.finditer(source)]
        span = slice(node.lineno - 1, node.end_lineno)
        lines[span] = [""] * len(lines[span])
    dynamic = "f = torch.compile(f, dynamic=True)\n" * ("dynamic=True" in text)
    return "\n".join(lines) + f"\n{dynamic}CALLS = [{', '.join(calls)}]\n"
