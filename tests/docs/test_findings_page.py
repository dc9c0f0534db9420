import re
import runpy
from pathlib import Path

from fusecheck.settings import SHIPPED
from fusecheck.triage.known import read_entries

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "harness/known/README.md").read_text()


def test_the_page_matches_the_shipped_known_issues():
    assert runpy.run_path(str(ROOT / "scripts/findings_page.py"))["page"]() == PAGE


def test_each_cause_has_one_row_that_links_all_its_cases():
    causes = {}
    for entry in read_entries(SHIPPED):
        causes.setdefault((entry.backend, entry.cause), []).extend(filter(None, [entry.case]))
    rows = [sorted(re.findall(r"cases/[\w-]+\.json", line)) for line in PAGE.splitlines()]
    assert sorted(filter(None, rows)) == sorted(map(sorted, filter(None, causes.values())))
