"""What a run aims at: all that differs from its baseline, and what --focus names."""

import functools
import gc
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import decode_source

from fusecheck.backends import driver_named
from fusecheck.change.hunks import Hunk, Source, hunks_between, reverted
from fusecheck.change.revision import files_at
from fusecheck.errors import UsageError
from fusecheck.execution import sources
from fusecheck.execution.build import Build
from fusecheck.execution.child import ChildLost
from fusecheck.execution.command import START_SECONDS
from fusecheck.execution.executor import Target
from fusecheck.execution.probes import function_name, lines_by_name
from fusecheck.execution.sandbox import Sandbox
from fusecheck.settings import Settings

# Dynamo traces through the rest of torch, and would trace a probe too.
_CAN_BE_PROBED = re.compile(
    r"(?!torch/)|torch/(_inductor|_functorch|_decomp|_refs|_prims|_subclasses|_meta_registrations"
    r"|_dynamo/(?!polyfills|external_utils)|fx/|utils/_sympy)"
)


@dataclass(frozen=True)
class Aim:
    hunks: tuple[Hunk, ...] = ()
    focus: tuple[Hunk, ...] = ()
    # Each differing Python file as the baseline has it, and as the build under test does.
    texts: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # Whether no file differs, not even in a comment.
    same_files: bool = False

    @property
    def places(self) -> tuple[Hunk, ...]:
        return (*self.hunks, *self.focus)

    def without(self, hunks: Iterable[Hunk]) -> sources.Overlay:
        """What takes these hunks out of the build under test."""
        by_file: dict[str, list[Hunk]] = {}
        for hunk in hunks:
            by_file.setdefault(hunk.file, []).append(hunk)
        return sources.Overlay({f: reverted(*self.texts[f], own) for f, own in by_file.items()})


@functools.cache
def aim_of(settings: Settings, backend: str) -> Aim:
    """Raises UsageError."""
    packages = driver_named(backend).packages
    focus = tuple(_focus(text, packages) for text in settings.focus)
    if not settings.baseline:
        return Aim(focus=focus)
    if settings.revision:
        package = driver_named(backend).own_package
        old, libraries = (
            files_at(settings.revision, sources.files_of([package]), package),
            list[str](),
        )
    else:
        old, libraries = _differing_files(settings, packages)
    # The collector would walk the syntax trees of hundreds of files, and take half of the time.
    gc.disable()
    try:
        return replace(_aim_at_change(settings, packages, old, libraries), focus=focus)
    finally:
        gc.enable()


def _aim_at_change(
    settings: Settings, packages: tuple[str, ...], old: dict[str, bytes], libraries: list[str]
) -> Aim:
    new, hunks, texts = sources.contents(packages, old), [Hunk(name) for name in libraries], {}
    for file in sorted(old):
        try:
            before, after = texts[file] = (
                decode_source(old[file]),
                decode_source(new.get(file, b"")),
            )
            if settings.is_guided:
                has_probes = bool(_CAN_BE_PROBED.match(file))
                hunks += hunks_between(Source(file, before), Source(file, after), has_probes)
        except (SyntaxError, ValueError) as error:
            # A night goes on, since a package may ship files for other versions of Python.
            if settings.is_diff:
                raise UsageError(f"{file} does not parse: {error}. Mend it first.") from None
    return Aim(tuple(hunks) * settings.is_guided, (), texts, not (old or libraries))


def _differing_files(
    settings: Settings, packages: tuple[str, ...]
) -> tuple[dict[str, bytes], list[str]]:
    """The baseline's Python files that differ, and the names of such libraries."""
    with Build(settings.baseline, (), 0) as build:
        sandbox = Sandbox(build, int)
        try:
            ours, version = sources.digests(packages), sources.python_version()
            if settings.is_diff and (other := sandbox.run(sources.python_version, 60)) != version:
                raise UsageError(
                    f"the baseline has Python {other}, and this build {version}. A change is "
                    "compared within one Python. Use `fusecheck run --baseline` across them."
                )
            theirs = sandbox.run(partial(sources.digests, packages), START_SECONDS)
            names = sorted({name for name, _ in ours.items() ^ theirs.items()})
            python = [name for name in names if name.endswith(".py")]
            found = sandbox.run(partial(sources.contents, packages, python), START_SECONDS)
        except ChildLost as lost:
            raise build.lost(lost.last_line) from None
        finally:
            sandbox.stop()
    return dict.fromkeys(python, b"") | found, [name for name in names if name not in python]


def _focus(typed: str, packages: tuple[str, ...]) -> Hunk:
    path, _, function = typed.partition(":")
    files, ending = sources.files_of(packages), "/" + path.removeprefix("./").lstrip("/")
    names = [n for n, p in files.items() if str(p).endswith(ending) and n.endswith(".py")]
    if len(names) != 1 or not _CAN_BE_PROBED.match(names[0]):
        others = f"It could be {' or '.join(sorted(names)[:4])}" * (len(names) > 1)
        advice = others or "Name one such as _inductor/lowering.py"
        raise UsageError(f"--focus {path} is not one Python file of the compiler. {advice}.")
    file = names[0]
    source = Source(file, decode_source(files[file].read_bytes()))
    codes = [
        c for c, _ in source.functions if not function or f".{function}." in f".{c.co_qualname}."
    ]
    if not codes:
        raise UsageError(f"{file} has no function {function}. Check its spelling.")
    return Hunk(
        file,
        new=range(codes[0].co_firstlineno, codes[0].co_firstlineno + 1),
        functions=frozenset(function_name(code, file) for code in codes),
        new_probes=frozenset(name for code in codes for name in lines_by_name(code, file)),
    )


def observed_target(settings: Settings, backend: str) -> Target:
    """A guided run's target, with probes in the compiler and in what the run is aimed at."""
    files = {place.file for place in aim_of(settings, backend).places if place.functions}
    patterns = filter(None, (driver_named(backend).observed, *map(re.escape, sorted(files))))
    return replace(settings.target(backend), observed="|".join(patterns) * settings.is_guided)
