"""Findings as plain pytest tests, for a suite that has no fusecheck."""

import re
from collections.abc import Sequence

from fusecheck.errors import CANNOT_RUN
from fusecheck.report.folder import Record
from fusecheck.report.text import printable, string_literal

# A hang's script ends itself at the finding's time limit.
_HEAD = f'''\
"""Each test fails while its defect shows, and passes once it is fixed.

Each runs its script in a process of its own, since a defect may crash, hang or spoil the GPU.
"""

import subprocess
import sys

import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")


def run(folder, script):
    path = folder / "repro.py"
    path.write_text(script, encoding="utf-8")
    ended = subprocess.run([sys.executable, path], capture_output=True, errors="replace")
    if ended.returncode:
        unable = ended.returncode == {CANNOT_RUN}
        outcome = "the script could not run" if unable else f"exit status {{ended.returncode}}"
        pytest.fail(f"{{outcome}}\\n{{ended.stderr}}", pytrace=False)
'''
_NAME_LENGTH = 60


def tests_source(records: Sequence[Record]) -> str:
    return "\n\n".join([_HEAD, *map(_test, {r.finding.id: r for r in records}.values())])


def _test(record: Record) -> str:
    finding = record.finding
    words = "_".join(
        re.findall("[a-z0-9]+", finding.title.removeprefix(f"{finding.backend}: ").lower())
    )
    if len(words) > _NAME_LENGTH:
        words = words[: _NAME_LENGTH + 1].rpartition("_")[0]
    name = "_".join(filter(None, ("test", words, finding.id.replace("-", "_"))))
    about = " ".join(printable(f"{finding.title} {finding.upstream}").split())
    return (
        "@needs_gpu\n" * (finding.device == "cuda")
        + f"def {name}(tmp_path):\n    {string_literal(about)}\n"
        + f"    run(tmp_path, {string_literal(record.repro, opening=chr(10))})\n"
    )
