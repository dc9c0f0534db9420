"""Known-issue files as text: their migration, what accepting keeps, and their limits."""

import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from fusecheck import UsageError
from fusecheck.triage.accepting import append_entry
from fusecheck.triage.known import MAX_ENTRIES, Entry, parse_entries, read_entries

STORED = Path(__file__).parents[1] / "formats"
WRAPPER = "utils.py _wrap: TorchRuntimeError: RuntimeError when making fake tensor call"
NEW = Entry("New", "inductor", "error", "another", versions=("2.13",))
ISSUE = '[[issue]]\ntitle = "t"\nbackend = "inductor"\nkind = "error"\n'
WRITTEN = f"""\
# Ours.
"format" = {{}}  # Stays.

{ISSUE}error = '{WRAPPER}'  # Ask before removing.

  # Another form.
  [[issue.also]]
  title = "u"
  kind = "error"
  error = "{WRAPPER}"

{ISSUE}error = "{WRAPPER} <- bad flip"
# The end."""


def comments(text):
    return [line.partition("# ")[2] for line in text.splitlines() if "# " in line]


@pytest.mark.parametrize(("version", "ending"), [(1, " <- *"), (2, " <- *"), (3, "")])
def test_a_bare_wrapper_migrates_on_reading_and_on_accepting(tmp_path, version, ending):
    file = tmp_path / "known.toml"
    file.write_text(WRITTEN.format(version))
    before = read_entries(file)
    assert [e.error for e in before] == [*[WRAPPER + ending] * 2, f"{WRAPPER} <- bad flip"]
    assert append_entry(file, NEW, None)
    assert read_entries(file) == (*before, NEW)
    assert tomllib.loads(file.read_text())["format"] == 3
    assert comments(file.read_text())[:5] == comments(WRITTEN)


@pytest.mark.parametrize("folder", ["1", "2", "2/every-field"])
def test_accepting_into_a_released_file_changes_only_its_format(tmp_path, folder):
    stored = STORED / folder / "known-issues.toml"
    file = Path(shutil.copy(stored, tmp_path))
    append_entry(file, NEW, None)
    assert read_entries(file) == (*read_entries(stored), NEW)
    expected = stored.read_text().replace(f"format = {folder[0]}", "format = 3")
    assert file.read_text().startswith(expected)


@pytest.mark.parametrize(
    "issues",
    ["", "issue = []", 'issue = [{title = "t", backend = "a:b", kind = "error", error = "e"}]'],
)
def test_accepting_takes_any_spelling_of_the_list(tmp_path, issues):
    file = tmp_path / "known.toml"
    file.write_text(f"format = 2\n{issues}")
    before, second = read_entries(file), replace(NEW, error="a third")
    assert [append_entry(file, each, None) for each in (NEW, second, NEW)] == [True, True, False]
    assert read_entries(file) == (*before, NEW, second)


@pytest.mark.parametrize(
    "line",
    [
        "{} = 1",
        "[{}]",
        "[[{}]]",
        "a = {{ {} = 1 }}",
        "a = {{ b = 'c\\', {} = 1 }}",
        'a = {{ b = """#\n"""", {} = 1 }}',
    ],
)
@pytest.mark.parametrize("part", ["a", " a ", '"a"', "'='", '"\\"#,"', '""'])
def test_a_long_key_is_refused_before_it_is_parsed(monkeypatch, line, part):
    monkeypatch.setattr(tomllib, "loads", None)
    for parts, message in ((9, "line [23], has a key of over 8 parts"), (30_000, "over 8")):
        with pytest.raises(UsageError, match=message):
            parse_entries("format = 3\n" + line.format(".".join([part] * parts)), Path("k.toml"))


@pytest.mark.parametrize("line", ["[[issue]]", " [a]", "a.b.c.d = 1", "a = {}"])
def test_too_many_tables_are_refused_before_they_are_parsed(monkeypatch, line):
    monkeypatch.setattr(tomllib, "loads", None)
    with pytest.raises(UsageError, match="limit of 10000 entries"):
        parse_entries("format = 3\n" + f"{line}\n" * (MAX_ENTRIES + 1), Path("k.toml"))


@given(st.lists(st.sampled_from(["a." * 20, '"', "'", "\\", "#", "\n", "x"])).map("".join))
def test_dots_in_text_are_no_key(text):
    spellings = [tomlkit.string(text).as_string()]
    spellings += [f"'''x{text}'''"] * ("'''" not in text)
    spellings += ['"""x' + text.replace("\\", "\\\\") + '"""'] * ('"""' not in text)
    for spelt in spellings:
        file = f'format = 3\n{ISSUE}note = {spelt} # {"." * 20}\nerror = "{"." * 20}"'
        assert parse_entries(file, Path("k.toml"))[0].note.endswith(text)
