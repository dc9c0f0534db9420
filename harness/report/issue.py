"""issue.md: a report for the compiler's own tracker."""

from collections.abc import Iterator
from dataclasses import astuple

from fusecheck.ir.case import Case
from fusecheck.ir.finding import KERNEL, Finding
from fusecheck.ir.verdict import Failure
from fusecheck.ops.source import function_source
from fusecheck.report import statements
from fusecheck.report.markdown import bullets, code, fenced, link, prose, table, without_local_paths
from fusecheck.report.repro import WITHOUT_RESULTS, plain_script
from fusecheck.report.sources import source_lines
from fusecheck.report.text import clipped, printable

# GitHub refuses an issue of 65,536 characters. The rest is room for its author's own words.
MAX_ISSUE = 60_000
_LEFT_OUT = "*This is too long for an issue. See the attached `repro.py` and `finding.json`.*"

_SYMPTOMS = {
    "value": "returns values that differ from eager PyTorch's",
    "shape": "returns a shape that differs from eager PyTorch's",
    "dtype": "returns a dtype that differs from eager PyTorch's",
    "mutation": "leaves an input's memory in a different state than eager PyTorch does",
    "aliasing": "returns tensors that share memory differently than in eager PyTorch",
    "gradient": "gives gradients that differ from eager PyTorch's",
    "error": "raises an error on a program that eager PyTorch runs",
    "crash": "kills the process on a program that eager PyTorch runs",
    "timeout": "does not finish in time on a program that eager PyTorch runs",
    "unsupported": "no longer compiles a program that an earlier build compiled",
    "out-of-memory": "runs out of memory on a program that an earlier build ran",
}


def issue_markdown(finding: Finding, case: Case | None, repro: str) -> str:
    """It stands alone, since its readers do not have fusecheck."""
    failure, repro, backend = finding.failure, plain_script(repro), f"{finding.backend}: "
    symptom = _SYMPTOMS[finding.kind]
    if finding.backend == KERNEL:
        symptom = symptom.replace("a program", "an input").replace("eager PyTorch", "its reference")
    blocks = [
        f"# {prose(backend + finding.title.removeprefix(backend))}",
        f"On {prose(finding.device)}, {prose(finding.backend)} {symptom}.",
    ]
    if case is not None:
        blocks += _program_blocks(case, failure, repro)
    if repro.strip():
        blocks += ["## To reproduce", fenced(repro, "python")]
    blocks += _failure_blocks(failure)
    if finding.location.strip():
        blocks += ["## Where the fault lies", prose(finding.location)]
    if places := source_lines(finding):
        blocks += ["## In the model", bullets(code(without_local_paths(p)) for p in places)]
    notes = [
        statements.change_text(finding) * bool(finding.since),
        *statements.caveats(finding).values(),
        *finding.notes,
    ]
    if case is not None:
        notes = [*statements.circumstances(case, failure), *notes]
    items = [prose(note) for note in notes if note.strip()]
    if finding.upstream:
        items.append(f"Already reported: {link(finding.upstream)}")
    if items:
        blocks += ["## Notes", bullets(items)]
    if facts := {key: value for key, value in finding.environment.items() if key != "fusecheck"}:
        versions = (f"{prose(key)}: {prose(value)}" for key, value in facts.items())
        blocks += ["## Environment", bullets(versions)]
    # Whole blocks go, since a script that was cut would still look as if it ran.
    while len("\n\n".join(blocks)) > MAX_ISSUE:
        blocks[blocks.index(max(blocks, key=len))] = _LEFT_OUT
    return "\n\n".join(blocks) + "\n"


def _program_blocks(case: Case, failure: Failure, repro: str) -> Iterator[str]:
    source = function_source(case.program, case.options.autocast)
    if source.strip() in repro and len(repro) < MAX_ISSUE // 2:
        return
    yield "## The equivalent PyTorch program"
    yield fenced(source, "python")
    if arguments := statements.failing_arguments(case, failure):
        rows = ([*map(code, astuple(given)[:-1]), prose(given.remark)] for given in arguments)
        yield table(("input", "dtype", "sizes", "strides", "offset", ""), rows)


def _failure_blocks(failure: Failure) -> Iterator[str]:
    heading = "Error" if failure.kind in WITHOUT_RESULTS else "Got and expected"
    yield f"## {'Reason' if failure.kind == 'unsupported' else heading}"
    message = without_local_paths(printable(failure.message or failure.error))
    yield fenced(clipped(message), "text")
    if not failure.elements:
        return
    header = ["storage position" if failure.kind == "mutation" else "index", "got", "expected"]
    if any(map(statements.allowed_range, failure.elements)):
        header.append("allowed for rounding")
    rows = (
        [str(list(wrong.index)), wrong.got, wrong.expected, statements.allowed_range(wrong)]
        for wrong in failure.elements
    )
    yield table(header, ([code(cell) for cell in row[: len(header)]] for row in rows))
    if failure.wrong > len(failure.elements):
        yield f"These are the first {len(failure.elements)} of {failure.wrong:,} wrong elements."
