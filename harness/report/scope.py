"""How far the check of a user's file went: what was compared, how narrowly, and what was not."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from fusecheck.ir.case import FALLBACK_RANDOM, Case
from fusecheck.ir.verdict import Compared, Decided, Verdict
from fusecheck.ops import OPS
from fusecheck.report.text import counted
from fusecheck.rewrite.decompose import plainly_spelled

# With less than this share decided, a file that shows no fault is still no pass.
ENOUGH_DECIDED = 0.9
# Pieces make up for wide bounds only if none has less than this, however large the others are.
_LEAST_IN_A_PIECE = 0.5
_NOUNS = {"value": "output", "mutation": "written input", "gradient": "gradient"}
_NAMES_SHOWN = 4


def estimate_notes(cases: Iterable[Case]) -> list[str]:
    cases = list(cases)
    ops = (OPS[node.op] for case in cases for node in plainly_spelled(case).program.nodes)
    names = sorted({op.spelling_of for op in ops if op.generic and not op.is_view})
    names += ["any that autocast changes"] * any(case.options.autocast for case in cases)
    notes = [f"The bounds of these ops are estimated: {', '.join(names)}."] * bool(names)
    is_seeded = any(FALLBACK_RANDOM in case.options.switches for case in cases)
    return notes + ["Random numbers are compared with eager's, under fallback_random."] * is_seeded


@dataclass(frozen=True)
class Scope:
    """A passing verdict, with how narrowly the file's trace was checked."""

    verdict: Verdict
    # By call, for its trace or the pieces of that.
    traced: Sequence[Decided]
    in_pieces: bool
    missed: tuple[str, ...]
    # Whether the backend exports the function, and so promises less.
    exported: bool = False

    def remarks(self) -> Iterator[str]:
        compared, kinds = self.verdict.compared, []
        for kind, noun in _NOUNS.items():
            own = [each for each in compared if each.kind == kind]
            names = list(dict.fromkeys(each.label.rpartition("input ")[2] for each in own))
            listed = f" ({_listed(names)})" * (kind != "value")
            share = _percent(_share(own))
            kinds.append(f"{counted(len(names), noun)}{listed}, {share} decided" if own else "")
        if compared:
            calls, results = counted(self.verdict.calls, "call"), "; ".join(filter(None, kinds))
            yield f"Compared your code in {calls}, with estimated bounds: {results}."
            yield "Every other input kept its values, and each its layout."
            no_gradients = "gradients, as no result depends on an input that requires grad; "
            if self.exported:
                no_gradients = "gradients and shared memory, which a package does not keep; "
            yield (
                f"Not compared: {no_gradients * (not kinds[-1])}Python state, and outputs' strides."
            )
        if any(each.elements for each in self.traced) and (compared or self.in_pieces):
            form = "in subgraphs, as its bounds grow too wide" if self.in_pieces else "as a trace"
            yield f"Also checked {form}: {_percent(_share(self.traced))} decided."

    def _rests_on_pieces(self) -> bool:
        """Derived bounds widen with depth alone. Wide estimated ones mean a touchy function."""
        return (
            self.in_pieces
            and not self.verdict.compared
            and all(each.least >= _LEAST_IN_A_PIECE for each in self.traced)
            and _share(self.traced) >= ENOUGH_DECIDED
        )

    def _gaps(self) -> dict[str, float]:
        """What has too little decided. An output counts alone, or a large one would hide it."""
        verdict = self.counted()
        groups: dict[str, list[Compared | Decided]] = {}
        if not verdict.compared:
            groups["the float outputs"] = [
                Decided(verdict.float_elements, verdict.decided_elements)
            ]
        for each in verdict.compared:
            name = each.label if each.kind == "value" else f"the {_NOUNS[each.kind]}s"
            groups.setdefault(name, []).append(each)
        return {name: _share(own) for name, own in groups.items() if _share(own) < ENOUGH_DECIDED}

    def warnings(self) -> Iterator[str]:
        yield from (f"Not compared: {what}." for what in self.missed)
        if gaps := self._gaps():
            shares = _listed([f"{_percent(share)} of {name}" for name, share in gaps.items()])
            yield (
                f"Only {shares} could be decided, so a wrong value may have passed. Use a wider "
                "dtype, fewer layers, or inputs that the function is less sensitive to."
            )

    def counted(self) -> Verdict:
        """The verdict with the elements that the pass rests on: its own, or those of the pieces."""
        if not self._rests_on_pieces():
            return self.verdict
        elements = sum(each.elements for each in self.traced)
        decided = sum(each.decided for each in self.traced)
        return replace(self.verdict, float_elements=elements, decided_elements=decided)


def _share(results: Sequence[Compared | Decided]) -> float:
    elements = sum(each.elements for each in results)
    return sum(each.decided for each in results) / elements if elements else 1


def _percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{int(share * 1000) / 10:g}%"


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {more} more" * (more > 0)
