"""Known-issue files: commented TOML that people edit. See docs/known-issues.md."""

import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from fusecheck.backends import BUILT_IN, backend_name, driver_named
from fusecheck.errors import UsageError
from fusecheck.ir import codec
from fusecheck.ir.case import Case
from fusecheck.ir.finding import hardware_of
from fusecheck.ir.signature import AS_WRITTEN, BECAUSE, Signature
from fusecheck.ir.verdict import Kind
from fusecheck.ops.casefile import load_case
from fusecheck.triage.diagnose import diagnosis_of
from fusecheck.triage.features import listed_feature, nearest_feature

FORMAT = 3
MAX_ENTRIES = 10_000
# Our longest key has two, and a version without its quotes should get a message of its own.
_MAX_KEY_PARTS = 8
# TOML's comments and four kinds of string. No closing quote is required, so one pass is enough.
_TEXT = re.compile(
    r'''#[^\n]*|"""(?:[^"\\]|\\.|"(?!""))*+"*|"(?:[^"\\\n]|\\.)*+"?'''
    r"""|'''(?:[^']|'(?!''))*+'*|'[^'\n]*'?""",
    re.DOTALL,
)
_DOTTED = re.compile(rf"(?:\.[^.=,\n]*+){{{_MAX_KEY_PARTS}}}")


@dataclass(frozen=True)
class Form:
    """One [[issue.also]] table. It shares its issue's backend, device, `since` and causes."""

    title: str
    kind: Kind
    error: str = ""
    features: tuple[str, ...] = ()
    case: str = ""
    hardware: str = ""
    versions: tuple[str, ...] = ()
    upstream: str = ""
    note: str = ""
    cause: str = ""
    observed: str = ""


@dataclass(frozen=True)
class Entry:
    """One [[issue]] table."""

    title: str
    backend: str
    kind: Kind
    error: str = ""
    features: tuple[str, ...] = ()
    # The path of its case.json, relative to the file, and the device that it fails on.
    case: str = ""
    device: str = ""
    # That device's GPU model or vector instructions, on which a failure may depend.
    hardware: str = ""
    # The backend's versions in which it was seen. "2.13" stands for 2.13.0, 2.13.1 and so on.
    versions: tuple[str, ...] = ()
    upstream: str = ""
    note: str = ""
    # A label that entries share when one fix should cure them all. It plays no part in matching.
    cause: str = ""
    # What its case gave and what eager gives, for readers. It plays no part in matching.
    observed: str = ""
    # For an accepted regression: the builds on which it had passed.
    since: tuple[str, ...] = ()
    # The id of its cause, which groups the cards of a report.
    cause_id: str = ""
    # The ids of further causes. A new finding with one is said to resemble this issue.
    covers: tuple[str, ...] = ()
    # Forms of that cause that are on record. Reading a file makes an entry of each.
    also: tuple[Form, ...] = ()

    @property
    def cause_key(self) -> str:
        return self.cause_id or self.signature.own_cause

    def with_form(self, form: Form) -> "Entry":
        return replace(self, **asdict(form), cause_id=self.cause_key, also=())

    @property
    def signature(self) -> Signature:
        return Signature(self.backend, self.kind, self.error, tuple(sorted(self.features)))

    def lists(self, version: str) -> bool:
        parts = version.replace("+", ".").split(".")
        listed = (known.replace("+", ".").split(".") for known in self.versions)
        return not self.versions or any(parts[: len(known)] == known for known in listed)

    def is_comparable_with(self, device: str, environment: Mapping[str, str]) -> bool:
        """A pass shows no fix before the defect came, nor of a version on other hardware."""
        version = environment.get(self.backend, "")
        first = min(map(_release, self.versions), default=[])
        is_older = bool(_release(version)) and _release(version) < first
        if is_older or self.device not in ("", device):
            return False
        return self.hardware in ("", hardware_of(environment)) or not self.lists(version)


def _release(version: str) -> list[int]:
    """The leading numbers, such as [2, 13, 0] of "2.13.0a0+git"."""
    return [int(part) for part in re.split(r"[^\d.]", version)[0].split(".") if part]


@dataclass(frozen=True)
class _File:
    issue: tuple[Entry, ...] = ()


@dataclass(frozen=True)
class KnownIssue:
    entry: Entry
    case: Case | None


def read_entries(path: Path) -> tuple[Entry, ...]:
    return parse_entries(codec.read_text(path), path)


def parse_entries(text: str, path: Path) -> tuple[Entry, ...]:
    _refuse_excess(text, path)
    version, data = codec.parse_versioned(text, path, FORMAT, tomllib.loads)

    def current(entry: Entry) -> Entry:
        return _respelled(replace(entry, error=migrated_error(entry.error, version)))

    entries = tuple(
        each
        for issue in map(current, codec.decode(_File, data, f"{path}: file").issue)
        for each in (replace(issue, also=()), *map(current, map(issue.with_form, issue.also)))
    )
    for entry in entries:
        if entry.backend not in BUILT_IN and ":" not in entry.backend:
            raise UsageError(
                f"{path}: the entry {entry.title!r} names the backend {entry.backend!r}. "
                f"Use {', '.join(BUILT_IN)} or module:attribute."
            )
        if entry.device not in ("", "cpu", "cuda"):
            raise UsageError(
                f"{path}: the entry {entry.title!r} names the device {entry.device!r}. "
                "Use cpu or cuda, or leave it out."
            )
        if not (entry.error or entry.features or entry.case):
            raise UsageError(
                f"{path}: the entry {entry.title!r} has no error, features or case, so nothing "
                "identifies its defect. Make it with `fusecheck accept`."
            )
    return entries


def _refuse_excess(text: str, path: Path) -> None:
    """Before tomllib sees it, whose memory grows with the square of the parts of a key."""
    outline = _TEXT.sub(lambda match: "\n" * match[0].count("\n"), text)
    if dots := _DOTTED.search(outline):
        line = outline.count("\n", 0, dots.start()) + 1
        raise UsageError(
            f"{path}, line {line}, has a key of over {_MAX_KEY_PARTS} parts. Remove it, "
            "or put it in quotes if it is text."
        )
    # Each part of a dotted key is a table too.
    headers = outline.replace(" ", "").replace("\t", "").count("\n[")
    if max(headers, outline.count("{"), outline.count(".") // 2) > MAX_ENTRIES:
        raise UsageError(f"{path} has more than the limit of {MAX_ENTRIES} entries. Split it.")


def migrated_error(error: str, version: int) -> str:
    """Format 2 only added fields. In it and in 1, a bare wrapper matched all that it wraps."""
    is_bare = error.endswith(("when making fake tensor call", "CompilationError: at N:N:"))
    return f"{error}{BECAUSE}*" if version < 3 and is_bare and BECAUSE not in error else error


def _respelled(entry: Entry) -> Entry:
    """The entry with its names as findings spell them, whatever case they were typed in."""
    return replace(
        entry,
        backend=backend_name(entry.backend),
        device=entry.device.lower(),
        features=tuple(map(listed_feature, entry.features)),
    )


def doubts(path: Path, backends: Collection[str]) -> list[str]:
    """A remark on each feature that no finding can have, so that its entry never matches."""
    entries = [entry for entry in read_entries(path) if entry.backend in backends]
    return [
        f"{path}: the entry {entry.title!r} cannot match, as there is no feature {feature!r}. "
        f"Did you mean {nearest}?"
        for entry in entries
        if not diagnosis_of(driver_named(entry.backend), entry.signature)
        for feature in entry.features
        if not feature.startswith(AS_WRITTEN) and (nearest := nearest_feature(feature))
    ]


def load_known(path: Path, backends: Collection[str] | None = None) -> list[KnownIssue]:
    """A file's issues with their cases. Only those of `backends`, as others may need an import."""
    return [
        KnownIssue(entry, load_case(path.parent / entry.case) if entry.case else None)
        for entry in read_entries(path)
        if backends is None or entry.backend in backends
    ]
