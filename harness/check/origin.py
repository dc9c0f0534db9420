"""Tying a finding to the user's model: where its ops are, and how wrong the model came out."""

from dataclasses import dataclass, replace

from fusecheck.execution.workers import Message
from fusecheck.ir.case import Node
from fusecheck.ir.verdict import Failure
from fusecheck.report.folder import Record
from fusecheck.report.text import counted

_SHOWN = 3


@dataclass(frozen=True)
class Miscompiled(Message[None]):
    """The user's own code fails in these ways."""

    failures: tuple[Failure, ...]

    @property
    def harm(self) -> str:
        """Empty unless elements are wrong. Outputs come first."""
        wrong = sorted((f for f in self.failures if f.wrong), key=lambda f: f.kind != "value")
        told = [failure.message for failure in wrong[:_SHOWN]]
        told += [f"and {counted(len(wrong[_SHOWN:]), 'more result')}"] * (len(wrong) > _SHOWN)
        return f"In call {wrong[0].call + 1} of your own code, {'; '.join(told)}." if told else ""


def with_origin(record: Record, harm: str) -> Record:
    """The finding takes over the sources from its case, which is passed on and so names no file."""
    if not (case := record.case):
        return record
    nodes = case.program.nodes
    sources = tuple(node.source for node in nodes if node.source)
    program = replace(case.program, nodes=_unplaced(nodes))
    return replace(record, case=replace(case, program=program)).changed(
        sources=sources if len(sources) == len(nodes) else (),
        notes=(*record.finding.notes, *filter(None, [harm])),
    )


def _unplaced(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
    return tuple(
        replace(
            n, source=None, bodies=tuple(replace(b, nodes=_unplaced(b.nodes)) for b in n.bodies)
        )
        for n in nodes
    )
