"""The hunks between two versions of a Python file, without comments, layout and moved code."""

import ast
import difflib
import inspect
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from types import CodeType

from fusecheck.execution.probes import function_name, lines_by_name, nested

_COMMENT = re.compile(r"""^\s*#.*|\s+#[^'"]*$""")
_RUN_AT_IMPORT = re.compile(r"[\w.]*<(genexpr|\w+comp)>")
_CONTEXT = 3
_DEFINITIONS = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Hunk:
    """A place in the compiler: changed lines, a changed library, or what --focus names."""

    file: str
    # Line numbers in the baseline and in the build under test.
    old: range = range(0)
    new: range = range(0)
    diff: str = field(default="", compare=False)
    # The functions that hold it, and the probes that show that it ran on each build.
    functions: frozenset[str] = field(default=frozenset(), compare=False)
    old_probes: frozenset[str] = field(default=frozenset(), compare=False)
    new_probes: frozenset[str] = field(default=frozenset(), compare=False)

    @property
    def line(self) -> int:
        return self.new.start

    def is_reached(self, here: Collection[str], there: Collection[str] = ()) -> bool:
        return any(n in here for n in self.new_probes) or any(n in there for n in self.old_probes)


class Source:
    def __init__(self, file: str, text: str) -> None:
        """Raises SyntaxError."""
        self.file, self.lines = file, text.split("\n")
        with warnings.catch_warnings(action="ignore"):
            self._tree = ast.parse(text, file)
        stripped = (_COMMENT.sub("", line).rstrip() for line in self.lines)
        # The lines that hold code, by number.
        self.code = {number: line for number, line in enumerate(stripped, 1) if line}
        self._probes_of = cache(partial(lines_by_name, file=file))

    def units(self, lines: Collection[int]) -> dict[str, range]:
        """The functions and other statements that hold these lines, by their meaning."""
        return {
            scope + _meaning(node): span
            for scope, node, span in _units(self._tree, "")
            if any(line in lines for line in span)
        }

    @cached_property
    def functions(self) -> list[tuple[CodeType, range]]:
        with warnings.catch_warnings(action="ignore"):
            module = compile("\n".join(self.lines), self.file, "exec", dont_inherit=True)
        return [
            (code, range(code.co_firstlineno, max(n or 0 for _, _, n in code.co_lines()) + 1))
            for code in nested(module)
            # Not the module, a class's body, or a comprehension in either.
            if code.co_flags & inspect.CO_OPTIMIZED and not _RUN_AT_IMPORT.match(code.co_qualname)
        ]

    def place(self, lines: range) -> tuple[set[str], set[str]]:
        """The functions round these lines, and the probes after which any of the lines runs."""
        reach = lines or range(lines.start - 1, lines.start)
        holders = [
            c for c, span in self.functions if span.start < reach.stop > reach.start < span.stop
        ]
        functions = {function_name(code, self.file) for code in holders}
        probes = {
            name
            for code in holders
            for name, following in self._probes_of(code).items()
            if not following.isdisjoint(lines)
        }
        # A decorator or a default has no instruction in its function.
        return functions, probes or (functions if lines else set())


def _units(parent: ast.Module | ast.ClassDef, scope: str) -> Iterator[tuple[str, ast.AST, range]]:
    for node in parent.body:
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        if isinstance(node, ast.ClassDef):
            heading = ast.Tuple(
                [*node.decorator_list, *node.bases, *(k.value for k in node.keywords)]
            )
            yield f"{scope}{node.name}", heading, range(first, node.body[0].lineno)
            yield from _units(node, f"{scope}{node.name}.")
        elif not _is_docstring(node):
            yield scope, node, range(first, (node.end_lineno or first) + 1)


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _meaning(unit: ast.AST) -> str:
    for node in ast.walk(unit):
        if isinstance(node, _DEFINITIONS):
            node.body = [each for each in node.body if not _is_docstring(each)]
    return ast.dump(unit)


def hunks_between(old: Source, new: Source, has_probes: bool) -> list[Hunk]:
    matcher = difflib.SequenceMatcher(None, [*old.code.values()], [*new.code.values()])
    numbers = [[*source.code, len(source.lines) + 1] for source in (old, new)]
    spans = [
        (_span(numbers[0], i, j), _span(numbers[1], k, m))
        for tag, i, j, k, m in matcher.get_opcodes()
        if tag != "equal"
    ]
    # Lines that one side adds may lie within a unit of the other.
    units = [
        source.units({n for pair in spans for n in (pair[side] or [pair[side].start - 1])})
        for side, source in enumerate((old, new))
    ]
    changed = [
        {n for meaning, span in units[side].items() if meaning not in units[1 - side] for n in span}
        for side in (0, 1)
    ]
    hunks = []
    for before, after in spans:
        if changed[0].isdisjoint(before) and changed[1].isdisjoint(after):
            continue
        (was_in, old_probes), (is_in, new_probes) = (
            source.place(lines) if has_probes else (set(), set())
            for source, lines in ((old, before), (new, after))
        )
        names = (was_in | is_in, old_probes, new_probes)
        text = _unified(old, before, new, after)
        hunks.append(Hunk(new.file, before, after, text, *map(frozenset, names)))
    return hunks


def _span(numbers: list[int], start: int, stop: int) -> range:
    """Nothing is a place just after the line of code before it."""
    if start == stop:
        return range(*[numbers[start - 1] + 1 if start else 1] * 2)
    return range(numbers[start], numbers[stop - 1] + 1)


def _unified(old: Source, before: range, new: Source, after: range) -> str:
    above = range(max(after.start - _CONTEXT, 1), after.start)
    below = range(after.stop, after.stop + _CONTEXT)
    parts = ((" ", new, above), ("-", old, before), ("+", new, after), (" ", new, below))
    return "\n".join(
        mark + line
        for mark, source, span in parts
        for line in source.lines[span.start - 1 : span.stop - 1]
    )


def reverted(old: str, new: str, hunks: Iterable[Hunk]) -> str:
    """The new text without these hunks."""
    before, lines = old.split("\n"), new.split("\n")
    for hunk in sorted(hunks, key=lambda hunk: -hunk.line):
        lines[hunk.line - 1 : hunk.new.stop - 1] = before[hunk.old.start - 1 : hunk.old.stop - 1]
    return "\n".join(lines)
