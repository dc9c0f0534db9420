"""Adding a finding to a known-issue file, without disturbing what people have written there."""

import itertools
import textwrap
from dataclasses import replace
from pathlib import Path

import tomlkit
from tomlkit.items import Table

from fusecheck.ir import codec
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Finding, hardware_of
from fusecheck.ir.verdict import Failure
from fusecheck.ops.casefile import case_json, load_case, save_case
from fusecheck.storage import replace_text
from fusecheck.triage.known import FORMAT, Entry, Form, migrated_error, parse_entries

_OBSERVED_LENGTH = 240
_HEADER = f"""\
# Defects that fusecheck counts as known, so that only new ones fail a run.
# `fusecheck accept FINDING` adds an entry. Edit title, upstream, versions and note freely.
format = {FORMAT}
"""


def append_entry(path: Path, entry: Entry, case: Case | None) -> bool:
    """Add an entry to a file, and migrate that. False if it has this signature and case already."""
    text = codec.read_text(path) if path.exists() and path.stat().st_size else _HEADER
    alike = [other for other in parse_entries(text, path) if other.signature == entry.signature]
    if any(_holds(path, other, entry, case) for other in alike):
        return False
    entry = replace(entry, case=_unused_name(path, entry.case)) if alike and case else entry
    document = tomlkit.parse(text.rstrip("\n") + "\n")
    issues = document.setdefault("issue", tomlkit.aot())
    for table in (each for issue in issues for each in (issue, *issue.get("also", ()))):
        if (error := migrated_error(old := table.get("error", ""), document["format"])) != old:
            table["error"] = error
    document["format"] = FORMAT
    issues.append(fields_of(entry))
    if isinstance(added := issues[-1], Table):
        added.trivia.indent = "\n"
        added.comment(entry.signature.id)
        if not entry.upstream:
            added.add(tomlkit.comment('upstream = "https://..."'))
    if case is not None:
        save_case(case, path.parent / entry.case)
    replace_text(path.resolve(), document.as_string())
    return True


def fields_of(table: Entry | Form) -> dict[str, object]:
    return {key: value for key, value in codec.encode(table).items() if value}


def _holds(path: Path, old: Entry, new: Entry, case: Case | None) -> bool:
    """Whether `old` does all that `new` would. With another case it may stop matching sooner."""
    if not set(new.since) <= set(old.since):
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
