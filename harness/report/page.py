"""index.html."""

import functools
from collections.abc import Mapping, Sequence
from urllib.parse import quote

import jinja2

from fusecheck.ir.case import Case
from fusecheck.ir.finding import Summary
from fusecheck.ops.source import function_source
from fusecheck.report import graph_picture, memory_picture
from fusecheck.report.cards import causes, hits_of
from fusecheck.report.changes import WITH_TEXT, most_telling_first, outcome
from fusecheck.report.nights_picture import night_charts
from fusecheck.report.sources import source_lines
from fusecheck.report.statements import (
    allowed_range,
    caveats,
    change_text,
    circumstances,
    failing_arguments,
    label_of,
    rates,
    replay_command,
    run_remarks,
    seed_text,
)
from fusecheck.report.text import clipped, counted, is_web_address, printable


def render_page(
    summary: Summary,
    cases: Mapping[str, Case],
    repros: Mapping[str, str],
    imports: Sequence[str] = (),
) -> str:
    """One page that needs no network and no script. `cases` and `repros` are by finding id."""
    # A case file edited since the run may have lost the failing call. That must not cost the page.
    fitting = {
        finding.id: case
        for finding in summary.findings
        if (case := cases.get(finding.id)) and finding.failure.call < len(case.calls)
    }
    template = _templates().get_template("index.html")
    return template.render(
        summary=summary,
        groups={label: causes(summary, label) for label in ("regression", "new", "known")},
        cases=fitting,
        repros=repros,
        imports=imports,
        tone=_tone(summary),
    )


def _tone(summary: Summary) -> str:
    if not any(totals.programs for totals in summary.lanes):
        return "bad"
    is_miscompiled = bool(summary.file and hits_of(summary.findings))
    return ("doubtful" if is_miscompiled else "good", "bad", "doubtful")[summary.verdict.status]


def _relative_link(folder: str, name: str) -> str:
    # Quoting and the leading dot keep any folder name from reading as a scheme or a host.
    return "./" + quote(f"{folder}/{name}", errors="replace")


def _shown(value: object) -> object:
    # A macro's result is a subclass of str that must stay marked as HTML.
    return printable(value) if type(value) is str else value


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fusecheck.report"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    functions = (
        *(source_lines, seed_text, rates, counted, clipped, is_web_address),
        *(change_text, label_of, run_remarks, night_charts, hits_of),
        *(caveats, circumstances, failing_arguments, function_source, replay_command),
        *(graph_picture.graph_picture, memory_picture.storage_grids, memory_picture.output_grid),
    )
    environment.globals.update({function.__name__: function for function in functions})
    environment.globals.update(relative_link=_relative_link, box_height=graph_picture.BOX_HEIGHT)
    environment.globals.update(most_telling_first=most_telling_first, change_outcome=outcome)
    environment.globals.update(hunks_with_text=WITH_TEXT)
    environment.filters.update(grouped="{:,}".format, allowed_range=allowed_range)
    return environment
