"""Finding the stage, segment and scheduler of nvFuser to blame, and the switches that cure it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from fusecheck.backends.base import Script
from fusecheck.backends.inquiry import Inquiry
from fusecheck.backends.nvfuser.dump import Dump, dumping
from fusecheck.ir.finding import Blame

# The NVFUSER_DISABLE options that change what is compiled. Those that seldom cure come last.
SWITCHES = (
    *("resize_scheduler", "greedy_scheduler", "expr_simplify", "index_hoist", "contig_indexing"),
    *("predicate_elimination", "kernel_reuse", "infer_contiguity", "magic_zero", "fma"),
    *("reuse_mismatched_type_registers", "welford_vectorization"),
    "grouped_grid_welford_outer_opt",
)
# These rewrite so many fusions that they say little of a defect.
_ROUTINE_PASSES = ("MarkAliasesPrepare", "SegmentInplaceUpdate", "ExactMappedExtent")
_FAILED_SEGMENT = re.compile(r"Error from segmentation group (\d+)")


def watched(inquiry: Inquiry, script: Script) -> tuple[Blame, bool]:
    """What the dump of one run shows, and whether that run failed as the case does."""
    verdict = inquiry.run(script=dumping(script, inquiry.folder), fresh=True)
    dump = Dump.read(inquiry.folder)
    for name, text in dump.files().items():
        if text:
            (inquiry.folder / name).write_text(text + "\n", encoding="utf-8")
    segments = dump.segments()
    named = {int(number) for number in _FAILED_SEGMENT.findall(verdict.traceback)}
    suspects = [each for each in (named, set(segments), dump.kernel_segments()) if len(each) == 1]
    segment = min(suspects[0]) if suspects else None
    # Wrong data shows only at the end, whichever stage made it.
    stopped = inquiry.failure.kind in ("error", "crash", "timeout") and verdict.failures
    schedulers = segments.values() if segment not in segments else [segments[segment]]
    blame = Blame(
        dump.last_stage() if stopped else "",
        rewritten_by=dump.rewriting_passes(),
        segment=segment,
        scheduler=", ".join(dict.fromkeys(schedulers)),
    )
    return blame, bool(verdict.failures)


def blame_fusion(inquiry: Inquiry, script: Script) -> tuple[Blame, str]:
    def without(switches: Sequence[str]) -> Script:
        option = f", _disable_options={list(switches)})"
        return replace(script, calls=tuple(call[:-1] + option for call in script.calls))

    blame, failed = watched(inquiry, script)
    if not failed:
        return blame, f"{described(blame)} It did not fail while it was watched.".strip()
    cures = tuple(inquiry.cures(SWITCHES, without))
    if cures:
        ending = "Workaround: " + " or ".join(f"NVFUSER_DISABLE={name}" for name in cures)
    else:
        ending = "No NVFUSER_DISABLE option cures it." * inquiry.finished
    blame = replace(blame, cured_by=cures, part="switch" * bool(cures))
    return blame, f"{described(blame)} {ending}".strip()


def telling_pass(blame: Blame) -> str:
    """The last pass that rewrote the fusion and seldom does, unless a switch points elsewhere."""
    rare = [name for name in blame.rewritten_by if not name.startswith(_ROUTINE_PASSES)]
    return rare[-1] if rare and blame.part != "switch" else ""


def described(blame: Blame) -> str:
    sentences = [f"It stops during {blame.stage}."] * bool(blame.stage)
    if blame.scheduler and blame.segment is not None:
        sentences.append(f"In segment {blame.segment}, of the {blame.scheduler} scheduler.")
    elif blame.scheduler:
        sentences.append(f"Its segments' schedulers: {blame.scheduler}.")
    if blame.rewritten_by:
        sentences.append(f"Passes that rewrote the fusion: {', '.join(blame.rewritten_by)}.")
    return " ".join(sentences)
