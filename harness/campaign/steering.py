"""Steering programs away from known issues, since a program that meets one tests nothing else."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from fusecheck.backends.base import Driver
from fusecheck.eager.trace import is_small
from fusecheck.ir.case import Call, Case
from fusecheck.ir.layout import STRIDE_TRAITS
from fusecheck.ir.signature import Signature
from fusecheck.rewrite import edits, input_edits
from fusecheck.rewrite.candidate import Candidate, valid_case
from fusecheck.rewrite.decompose import decomposed
from fusecheck.triage.diagnose import diagnosis_of
from fusecheck.triage.features import whole_case_features
from fusecheck.triage.known import Entry, KnownIssue
from fusecheck.triage.triggers import Site, Trigger, sites_of, trigger_of

# One program in this many is left as drawn, so that a new defect beside a known one is still met.
_UNSTEERED_ONE_IN = 32
_UNSTEERED_AT_FIRST = 500
_MAX_REPAIRS = 12
# A case with more distinct calls is out to fill a cache, with calls that are much alike.
_CALLS_SEARCHED = 10


def is_steered(number: int, starts_late: bool) -> bool:
    is_early = starts_late and number < _UNSTEERED_AT_FIRST
    return not is_early and number % _UNSTEERED_ONE_IN != 0


class Steering:
    """Takes triggers out of programs, each by the smallest edit that does so."""

    def __init__(
        self, driver: Driver, issues: Iterable[KnownIssue], stands: Callable[[Signature], bool]
    ) -> None:
        """`stands` tells whether an issue still fails. It is asked only of those that are met."""
        self._stands = stands
        # Such a backend is given a composite op's parts, in which a trigger may lie.
        self._decomposes = driver.language != "pytorch"
        self._issues: list[KnownIssue] = []
        self._triggers = functools.cache(self._read_triggers)
        self._cures: list[tuple[Entry, Callable[[Case], Case]]] = []
        for issue in issues:
            diagnosis = diagnosis_of(driver, issue.entry.signature)
            if diagnosis and diagnosis.cure:
                self._cures.append((issue.entry, diagnosis.cure))
            else:
                self._issues.append(issue)

    def _read_triggers(self, for_small: bool) -> list[tuple[Entry, Trigger]]:
        """A large case is slow to trace, and its trigger is in no small program."""
        cases = (
            i for i in self._issues if i.case and (is_small(i.case.calls[-1]) or not for_small)
        )
        return [(issue.entry, trigger) for issue in cases if (trigger := trigger_of(issue))]

    def steered(self, case: Case) -> tuple[Case, set[Entry]]:
        """The case without the triggers that can be taken out, and those issues' entries."""
        avoided = set()
        for _ in range(_MAX_REPAIRS):
            if (repair := next(self._repairs(case), None)) is None:
                break
            entry, case = repair
            avoided.add(entry)
        return (edits.canonically_named(case) if avoided else case), avoided

    def _repairs(self, case: Case) -> Iterator[tuple[Entry, Case]]:
        yield from self._repairs_as_written(case)
        if self._decomposes and self._issues and (parts := decomposed(case)) != case:
            yield from self._repairs_as_written(parts)

    def _repairs_as_written(self, case: Case) -> Iterator[tuple[Entry, Case]]:
        for entry, trigger, edited in self._edits(case):
            repaired = valid_case(edited, keep_dead=True)
            if repaired and repaired.program.nodes and repaired != case:
                is_cured = trigger is None or not any(
                    trigger.find(sites_of(repaired, call)) for call in _telling_calls(repaired)
                )
                is_smaller = len(repaired.program.nodes) < len(case.program.nodes)
                if (is_cured or is_smaller) and self._stands(entry.signature):
                    yield entry, repaired

    def _edits(self, case: Case) -> Iterator[tuple[Entry, Trigger | None, Candidate]]:
        if triggers := self._triggers(all(map(is_small, case.calls))):
            features = whole_case_features(case)
            sites: dict[object, list[Site]] = {
                call.args: sites_of(case, call) for call in _telling_calls(case)
            }
            kinds = {kind for site in sites[case.calls[0].args] for kind in site.kinds}
            for entry, trigger in triggers:
                if trigger.kinds <= kinds and trigger.needs <= features:
                    yield from ((entry, trigger, edit) for edit in _without(trigger, case, sites))
        yield from ((entry, None, partial(cure, case)) for entry, cure in self._cures)


def _telling_calls(case: Case) -> list[Call]:
    return case.distinct_calls[:_CALLS_SEARCHED]


def _without(trigger: Trigger, case: Case, sites: dict[object, list[Site]]) -> Iterator[Candidate]:
    """Edits against a trigger, mildest first: fewer calls, a plainer layout, an op fewer."""
    found = {args: trigger.find(each) for args, each in sites.items()}
    if not any(found.values()):
        return
    positions = found[case.calls[0].args]
    if positions is None:
        calls = tuple(call for call in case.calls if not found.get(call.args))
        yield partial(replace, case, calls=calls)
        return
    matched = [sites[case.calls[0].args][position] for position in positions]
    read = {name for site in matched for names in site.sources for name in names}
    for trait in (trait for trait in STRIDE_TRAITS if trait in trigger.traits):
        for name in (name for name in case.program.input_names if name in read):
            yield partial(input_edits.without_traits, case, [trait], [name])
    for position in positions:
        yield partial(edits.excised, case, [position])
