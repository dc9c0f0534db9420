"""Known-issue files: commented TOML that people edit. See docs/known-issues.md."""

import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from fusecheck.backends import BUILT_IN, backend_name, driver_named
from fusecheck.errors import UsageError
from fusecheck.ir import codec
from fusecheck.ir.case import Case
from fusecheck.ir.finding import hardware_of
from fusecheck.ir.signature import AS_WRITTEN, Signature
from fusecheck.ir.verdict import Evidence, Kind
from fusecheck.ops.casefile import load_case
from fusecheck.triage.diagnose import diagnosis_of
from fusecheck.triage.features import listed_feature, nearest_feature

FORMAT = 2
MAX_ENTRIES = 10_000
SHIPPED = Path(__file__).parent.parent / "known" / "issues.toml"
LOCAL = Path("known-issues.toml")
# What --known takes besides files.
WORDS = {"shipped": (SHIPPED,), "none": ()}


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
    """A file's issues with their cases. Only those of `backends`, as others may need an import."""
    return [
        KnownIssue(entry, load_case(path.parent / entry.case) if entry.case else None)
        for entry in read_entries(path)
        if backends is None or entry.backend in backends
    ]
