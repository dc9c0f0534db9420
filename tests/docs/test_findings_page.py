import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_page_matches_the_shipped_known_issues():
    page = runpy.run_path(str(ROOT / "scripts/findings_page.py"))["page"]()
    assert (ROOT / "docs/findings.md").read_text() == page
