"""The page as Chromium lays it out, measured by a script in a wrapper page."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from fusecheck.report.page import render_page

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--allow-file-access-from-files",
)
HOSTILE = '"></pre></svg><script>top.ran = true</script><img src=x.png onerror="top.ran = true">'
WRAPPER = """<!doctype html>
<iframe src="index.html" width="1280" height="800"></iframe>
<iframe src="index.html" width="400" height="800"></iframe>
<iframe src="unguarded.html" width="1280" height="800"></iframe>
<iframe src="index.html" sandbox="allow-same-origin" width="1280" height="800"></iframe>
<output></output>
<script>
function measure(frame) {
  const page = frame.contentDocument, root = page.documentElement;
  const all = selector => [...page.querySelectorAll(selector)];
  const shown = selector => all(selector).filter(element => element.checkVisibility());
  const area = element => (box => box.width * box.height)(element.getBoundingClientRect());
  const styles = [...page.styleSheets].flatMap(sheet => [...sheet.cssRules]);
  const seen = {
    titles: shown("h3").map(title => title.innerText),
    messages: shown(".message").map(message => message.innerText),
    pictures: shown(".picture").map(area),
    marks: shown(".picture .wrong").map(area),
    overflow: root.scrollWidth - root.clientWidth,
    clipped: shown(".box").filter(box =>
      box.querySelector("text").getBBox().width > box.querySelector("rect").getBBox().width).length,
    loaders: all("script, iframe, object, embed, [src], [srcset], link:not([href^='data:'])").length
      + styles.filter(rule => /url\\(|@import/.test(rule.cssText)).length,
    requests: frame.contentWindow.performance.getEntriesByType("resource").map(entry => entry.name),
  };
  page.querySelector(".index .known a").click();
  return seen;
}
onload = () => {
  const frames = [...document.querySelectorAll("iframe")];
  const [wide, narrow, unguarded, scriptless] = frames.map(measure);
  const opened = frames[0].contentDocument.querySelector(".finding.known").open;
  document.querySelector("output").textContent =
    JSON.stringify({wide, narrow, unguarded, scriptless, opened, ran: Boolean(window.ran)});
};
</script>"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory, sample_summary, summary_saying, sample_case):
    browser = next(filter(None, map(shutil.which, BROWSERS)), None)
    if browser is None:
        # Set by .ci/run, which installs it. Other CI machines need not have it.
        stop = pytest.fail if os.environ.get("FUSECHECK_REQUIRE_BROWSER") else pytest.skip
        stop("the browser test needs Chromium on PATH")
    hostile = replace(summary_saying(HOSTILE).findings[1], id="value-hostile")
    summary = replace(sample_summary, findings=(*sample_summary.findings, hostile))
    ids = [finding.id for finding in summary.findings]
    page = render_page(summary, dict.fromkeys(ids, sample_case), dict.fromkeys(ids, HOSTILE))
    # The content security policy would hide a lapse in escaping, so one copy goes without.
    unguarded, policies = re.subn(r'<meta http-equiv="Content-Security-Policy".*', "", page)
    assert policies == 1
    folder = tmp_path_factory.mktemp("browser")
    for name, text in {"index": page, "unguarded": unguarded, "wrapper": WRAPPER}.items():
        (folder / f"{name}.html").write_text(text, encoding="utf-8")
    command = [browser, *FLAGS, f"--user-data-dir={folder / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    command += ["--dump-dom", (folder / "wrapper.html").as_uri()]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)
    measured = re.search(r"<output>(.+)</output>", result.stdout)
    assert measured, f"Chromium measured nothing:\n{result.stderr[-2000:]}"
    return json.loads(html.unescape(measured[1]))


@pytest.mark.parametrize("window", ["wide", "narrow", "scriptless"])
def test_new_findings_and_their_pictures_are_visible(seen, window, sample_summary, sample_finding):
    assert {finding.title for finding in sample_summary.findings} <= set(seen[window]["titles"])
    assert seen[window]["messages"] == [sample_finding.failure.message, HOSTILE]
    # Each of the two new findings has a graph, an output and a storage, and two wrong elements.
    assert [area > 1000 for area in seen[window]["pictures"]] == [True] * 6
    assert [area > 100 for area in seen[window]["marks"]] == [True] * 4


@pytest.mark.parametrize("window", ["wide", "narrow"])
def test_nothing_spills_out_of_the_window_or_its_box(seen, window):
    assert (seen[window]["overflow"], seen[window]["clipped"]) == (0, 0)


def test_the_index_opens_a_known_finding(seen):
    assert seen["opened"]


def test_a_hostile_message_is_shown_and_not_run(seen):
    assert HOSTILE in seen["unguarded"]["messages"]
    assert not seen["ran"]


def test_the_page_loads_nothing_else(seen):
    assert (seen["unguarded"]["loaders"], seen["unguarded"]["requests"]) == (0, [])
