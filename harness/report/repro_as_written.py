"""The repro script of a user's own file: its text, the code that observed its calls, one check."""

import ast
import textwrap
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path

from fusecheck.backends.base import SEARCH_CURRENT_FOLDER, Script
from fusecheck.backends.quoting import quoted
from fusecheck.eager.user_file import UserFile
from fusecheck.ir.verdict import Failure
from fusecheck.report.repro import (
    WITHOUT_RESULTS,
    closing_lines,
    opening,
    split_at_compiling,
    watch_lines,
)
from fusecheck.report.repro_checks import value_check
from fusecheck.report.text import string_literal

# The modules that run a file.
_OBSERVING = tuple(
    f"fusecheck.eager.{name}"
    for name in ("gradients", "reachable", "packaging", "user_file", "observe")
)
_FACT_CHECK = (
    "got, want = [(x.dtype, x.shape) if torch.is_tensor(x) else x for x in (got, want)]",
    "is_part = isinstance(got, set) and got <= want",
    'assert is_part or got == want, f"{got}, where eager gives {want}"',
)


def as_written_repro(
    file: UserFile,
    failure: Failure,
    script: Script,
    environment: Mapping[str, str],
    timeout: float,
    as_compiled: bool = False,
) -> str:
    """`script` defines `compiled`, given the file's function `f` and its `site`."""
    definitions, compiling = split_at_compiling(script)
    needed, bodies = quoted(_OBSERVING)
    imports = ["import torch", *needed]
    imports += [SEARCH_CURRENT_FOLDER] * _imports_from_current_folder(file.text)
    lines = [
        f'file = UserFile(SOURCE, "checked_file.py", device, is_script={file.is_script})',
        f"expected, _ = observed_calls(file{', as_compiled=True' * as_compiled})",
    ]
    compiles = "flattened(site.function, compile_function)"
    compiles = compiles if script.flattens else "compile_function(site.function, site)"
    calls = f"observed_calls(file, lambda site: {compiles}, expected)[0]"
    if failure.kind in WITHOUT_RESULTS:
        lines += [*watch_lines(failure, script, file.device, timeout), calls]
        lines += ["torch.cuda.synchronize()"] * (file.device != "cpu")
    else:
        lines += [
            f"calls = {calls}[{failure.call}], expected[{failure.call}]",
            "by_label = [{label: x for (_, label), x in call.seen.items()} for call in calls]",
            f"got, want = [seen.get({failure.value!a}) for seen in by_label]",
            "defect_is(AssertionError)",
            *(value_check("got", "want", failure) if failure.wrong else _FACT_CHECK),
        ]
    lines += closing_lines(failure, script)
    body = textwrap.indent(f"{compiling}return compiled\n", "    ")
    parts = [
        opening(failure, environment),
        f"# The file that was checked.\nSOURCE = {string_literal(file.text, chr(10))}\n",
        "\n".join([*dict.fromkeys([*imports, *script.imports]), f'\ndevice = "{file.device}"\n']),
        *bodies,
        definitions,
        f"def compile_function(f, site=None):\n{body}",
        "".join(f"{line}\n" for line in lines),
    ]
    return "\n\n".join(filter(None, parts))


def _imports_from_current_folder(text: str) -> bool:
    modules = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.append(node.module)
    return any(PathFinder.find_spec(name.partition(".")[0], [str(Path.cwd())]) for name in modules)
