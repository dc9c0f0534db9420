"""Where a finding's ops are in the user's model."""

from collections.abc import Iterable

from fusecheck.ir.case import Source
from fusecheck.ir.finding import Finding

# A case that was not shrunk may come from hundreds of lines.
_MOST_LINES = 8


def source_lines(finding: Finding) -> list[str]:
    return place_lines(zip(finding.ops, finding.sources, strict=False))


def place_lines(placed: Iterable[tuple[str, Source]]) -> list[str]:
    """Such as "tanh at model.py:12, in blocks.0.mlp". Ops of one place share a line."""
    ops: dict[str, dict[str, None]] = {}
    for op, source in placed:
        place = f"{source.file}:{source.line}" + f", in {source.module}" * bool(source.module)
        ops.setdefault(place, {})[op] = None
    lines = [f"{', '.join(names)} at {place}" for place, names in ops.items()]
    more = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + [f"and {more} more"] * (more > 0)
