"""The manual's examples run, its command lines parse, and its links lead somewhere."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import fusecheck
import fusecheck.strategies
from fusecheck.cli import _parser
from fusecheck.options import OPTIONS
from fusecheck.readers.nvfuser.script import is_nvfuser_script, read_nvfuser_script
from fusecheck.readers.pytorch.case import traced_case
from fusecheck.readers.pytorch.module import user_file
from fusecheck.triage.known import read_entries

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^(<!-- needs a GPU -->\n+)?```(\w*)\n(.*?)^```$", re.M | re.S)
# A block whose first line is such a comment is saved under that name.
FILE_NAME = re.compile(r"# (\w+\.py)\n")

# The examples run as a user's would, but with few draws.
QUICK_PLUGIN = """\
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", max_examples=5, derandomize=True, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("quick")
"""
# The op and the backend of extending.md hold no test of their own.
USE_EXTENSIONS = """\
import my_ops
from hypothesis import given, settings
from my_backend import MyBackend

from fusecheck import assert_matches_eager
from fusecheck.strategies import cases


@settings(deadline=None)
@given(cases(ops=["logaddexp"], max_ops=2))
def test_registered_op(case):
    assert_matches_eager(case, backend=MyBackend)
"""


@dataclass(frozen=True)
class Block:
    label: str
    language: str
    text: str
    needs_gpu: bool

    @property
    def is_for_check(self):
        """A file for `fusecheck check`, which runs it against stand-ins for CUDA and nvFuser."""
        return is_nvfuser_script(self.text) or "def make_inputs" in self.text


def blocks(*languages):
    found = [
        Block(f"{page.stem}_{number}".replace("-", "_"), match[2], match[3], bool(match[1]))
        for page in PAGES
        for number, match in enumerate(FENCE.finditer(page.read_text()))
    ]
    return [block for block in found if block.language in languages]


def each(found):
    no_gpu = pytest.mark.skipif(not torch.cuda.device_count(), reason="the example needs a GPU")
    params = [pytest.param(b, id=b.label, marks=[no_gpu] * b.needs_gpu) for b in found]
    return pytest.mark.parametrize("block", params)


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(program):
    """The arguments of every line in a shell block that starts `program`."""
    text = "".join(block.text for block in blocks("sh", "bash", "console", ""))
    lines = re.findall(rf"^(?:\$ )?(?:\S*/)?{program} (.*)", text.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def test_python_examples_run_in_a_project_of_their_own(shell):
    examples = [
        block
        for block in blocks("python")
        if not block.is_for_check and (torch.cuda.device_count() or not block.needs_gpu)
    ]
    for block in examples:
        named = FILE_NAME.match(block.text)
        (shell.folder / (named[1] if named else f"test_{block.label}.py")).write_text(block.text)
    (shell.folder / "quick.py").write_text(QUICK_PLUGIN)
    (shell.folder / "test_extensions.py").write_text(USE_EXTENSIONS)
    if any(block.needs_gpu for block in examples):
        del shell.environment["CUDA_VISIBLE_DEVICES"]
    campaign = ["--fuzz-backend=my_backend:MyBackend", "--fuzz-programs=2", "--fuzz-out=run"]
    # Naming each file has pytest import those without a test too.
    files = sorted(path.name for path in shell.folder.glob("*.py") if path.stem != "quick")
    status, output = shell.run("pytest", "-p", "quick", *campaign, *files)
    assert status == 0, output
    tests = sum(block.text.count("def test_") for block in examples) + 1
    assert f"{tests} passed" in output
    campaigns = sum(block.text.count("campaign_shard.run(") for block in examples)
    assert shell.summary("run")["lanes"][0]["programs"] == 2 * campaigns


@each(block for block in blocks("python") if block.is_for_check)
def test_files_for_check_are_read(block):
    if is_nvfuser_script(block.text):
        case = read_nvfuser_script(block.text, "example.py").case
    else:
        case = traced_case(user_file(block.text, "example.py", "cpu"))
    assert case.program.nodes
    fusecheck.assert_matches_eager(case, backend=lambda function: function)


@each(blocks("toml"))
def test_known_issue_examples_are_read(block, tmp_path):
    path = tmp_path / "known-issues.toml"
    path.write_text(block.text)
    assert len(read_entries(path)) == block.text.count("[[issue]]") > 0


@each(blocks("json"))
def test_case_examples_are_read(block, tmp_path):
    path = tmp_path / "case.json"
    path.write_text(block.text)
    fusecheck.assert_matches_eager(fusecheck.load_case(path), backend=lambda function: function)


@pytest.mark.parametrize("arguments", commands("fusecheck"), ids=" ".join)
def test_command_lines_parse(arguments):
    assert _parser().parse_args(arguments).command == arguments[0]


def test_pytest_options_exist():
    options = {
        name for page in PAGES for name in re.findall(r"--(fuzz-\w[\w-]*)", page.read_text())
    }
    assert options <= {f"fuzz-{option.flag}" for option in OPTIONS}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


@pytest.mark.parametrize("module", [fusecheck, fusecheck.strategies], ids=lambda m: m.__name__)
def test_library_page_lists_exactly_the_public_names(module):
    section = prose(ROOT / "docs/library.md").partition(f"\n## {module.__name__}\n")[2]
    cells = re.findall(r"^\| (`.*?) \|", section.partition("\n#")[0], re.M)
    assert set(re.findall(r"`(\w+)[`(]", " ".join(cells))) == set(module.__all__)
