"""Adding a finding to a known-issue file, without disturbing what people have written there."""

import itertools
import json
import re
import textwrap
import tomllib
from dataclasses import replace
from pathlib import Path

from fusecheck.errors import UsageError
from fusecheck.ir import codec
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Finding, hardware_of
from fusecheck.ir.verdict import Failure
from fusecheck.ops.casefile import case_json, load_case, save_case
from fusecheck.storage import replace_text
from fusecheck.triage.known import FORMAT, Entry, Form, read_entries

_OBSERVED_LENGTH = 240
_FORMAT_LINE = re.compile(r"""^(\s*["']?format["']?\s*=\s*)1\b""", re.MULTILINE)
_HEADER = """\
# Defects that fusecheck counts as known, so that only new ones fail a run.
# `fusecheck accept FINDING` adds an entry. Edit title, upstream, versions and note freely.
format = 1
"""


def append_entry(path: Path, entry: Entry, case: Case | None) -> bool:
    """Add an entry to a file. False if it has this signature with this case already."""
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
