"""Known-issue files: commented TOML that people edit. See docs/known-issues.md."""

import itertools
import json
import re
import textwrap
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from fusecheck.backends import BUILT_IN, backend_name, driver_named
from fusecheck.errors import UsageError
from fusecheck.ir import codec
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Finding, hardware_of
from fusecheck.ir.signature import AS_WRITTEN, Signature
from fusecheck.ir.verdict import Evidence, Failure, Kind
from fusecheck.ops.casefile import case_json, load_case, save_case
from fusecheck.storage import replace_text
from fusecheck.triage.diagnose import diagnosis_of
from fusecheck.triage.features import listed_feature, nearest_feature

FORMAT = 2
MAX_ENTRIES = 10_000
_OBSERVED_LENGTH = 240
SHIPPED = Path(__file__).parent.parent / "known" / "issues.toml"
LOCAL = Path("known-issues.toml")
_FORMAT_LINE = re.compile(r"""^(\s*["']?format["']?\s*=\s*)1\b""", re.MULTILINE)
# What --known takes besides files.
WORDS = {"shipped": (SHIPPED,), "none": ()}

_HEADER = """\
# Defects that fusecheck counts as known, so that only new ones fail a run.
# `fusecheck accept FINDING` adds an entry. Edit title, upstream, versions and note freely.
format = 1
"""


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
    # For an accepted regression: the builds on which it had passed. Needs format 2.
    since: tuple[str, ...] = ()
    # The id of its cause, whose other forms it then covers. This and the rest need format 2.
    cause_id: str = ""
    # The ids of other causes that are really this one.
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
        """A version that fails on other hardware has not been fixed by passing on this."""
        if self.device not in ("", device):
            return False
        same_hardware = self.hardware in ("", hardware_of(environment))
        return same_hardware or not self.lists(environment.get(self.backend, ""))


@dataclass(frozen=True)
class _File:
    issue: tuple[Entry, ...] = ()


@dataclass(frozen=True)
class KnownIssue:
    entry: Entry
    case: Case | None
    # What the history makes of a failure of this case.
    evidence: Evidence = field(default_factory=Evidence)
    shrunk: bool = True


def known_files(names: Sequence[str]) -> tuple[Path, ...]:
    if not names:
        return tuple(path for path in (LOCAL, SHIPPED) if path.exists())
    return tuple(path for name in names for path in WORDS.get(name, (Path(name),)))


def read_entries(path: Path) -> tuple[Entry, ...]:
    data = codec.read_document(path, FORMAT, tomllib.loads)
    if isinstance(data.get("issue"), list) and len(data["issue"]) > MAX_ENTRIES:
        raise UsageError(f"{path} has more than the limit of {MAX_ENTRIES} entries. Split it.")
    entries = tuple(
        _respelled(each)
        for issue in codec.decode(_File, data, f"{path}: file").issue
        for each in (replace(issue, also=()), *map(issue.with_form, issue.also))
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
    """Only for `backends`, if given: another's case may use an op that is not registered here."""
    return [
        KnownIssue(entry, load_case(path.parent / entry.case) if entry.case else None)
        for entry in read_entries(path)
        if backends is None or entry.backend in backends
    ]


def append_entry(path: Path, entry: Entry, case: Case | None) -> bool:
    """Keeps every comment. False if the file has this signature with this case already."""
    text = _HEADER
    if path.exists() and path.stat().st_size:
        alike = [other for other in read_entries(path) if other.signature == entry.signature]
        if any(_holds(path, other, entry, case) for other in alike):
            return False
        entry = replace(entry, case=_unused_name(path, entry.case)) if alike and case else entry
        text = codec.read_text(path)
    if entry.since or entry.cause_id or entry.covers:
        # Only a file that needs the newer format takes it.
        text = _FORMAT_LINE.sub(rf"\g<1>{FORMAT}", text, count=1)
    rows = table_rows(entry) + ([] if entry.upstream else ['# upstream = "https://..."'])
    text = "\n".join([text.rstrip("\n"), "", f"# {entry.signature.id}", "[[issue]]", *rows, ""])
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise UsageError(f"cannot add to {path}. Write its entries as [[issue]] tables.") from None
    if case is not None:
        save_case(case, path.parent / entry.case)
    replace_text(path.resolve(), text)
    return True


def table_rows(table: Entry | Form) -> list[str]:
    return [f"{key} = {_toml(value)}" for key, value in vars(table).items() if value]


def _holds(path: Path, old: Entry, new: Entry, case: Case | None) -> bool:
    """Whether `old` does all that `new` would. With another case it may stop matching sooner."""
    if not set(new.since) <= set(old.since) or new.cause_id not in ("", old.cause_key):
        return False
    if not old.case:
        return all(map(old.lists, new.versions))
    return case is not None and case_json(load_case(path.parent / old.case)) == case_json(case)


def _unused_name(path: Path, name: str) -> str:
    names = (f"{name.removesuffix('.json')}-{number}.json" for number in itertools.count(2))
    return next(each for each in names if not (path.parent / each).exists())


def entry_for(finding: Finding, has_case: bool, folder: str) -> Entry:
    signature = finding.signature
    version = finding.environment.get(finding.backend, "").partition("+")[0]
    return Entry(
        finding.title,
        signature.backend,
        signature.kind,
        signature.error,
        signature.features,
        f"{folder}/{signature.id}.json" if has_case else "",
        finding.device,
        hardware_of(finding.environment),
        (version,) if version else (),
        finding.upstream,
        observed=_observed(finding.failure),
        since=finding.since,
        cause_id=finding.cause * (finding.cause != signature.own_cause),
    )


def _observed(failure: Failure) -> str:
    text = textwrap.shorten(failure.message, _OBSERVED_LENGTH, placeholder=" ...")
    for element in failure.elements[:1]:
        text += f"; at {list(element.index)} got {element.got}, expected {element.expected}"
    return text


def _toml(value: object) -> str:
    # A JSON string or list of strings is valid TOML, but for the delete character.
    text = json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return text.encode(errors="replace").decode()
