"""Feedback: finding the programs of a compile that reached new signal, and keeping them small."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from fusecheck.backends.base import Preview
from fusecheck.execution import observer
from fusecheck.execution.batching import batch_kind
from fusecheck.execution.executor import Executor
from fusecheck.execution.jobs import Result
from fusecheck.execution.workers import Send
from fusecheck.fuzz import budget
from fusecheck.fuzz.screening import shown_signal
from fusecheck.fuzz.tasks import Keep, Observable, Reached
from fusecheck.ir.case import Case, Options
from fusecheck.ir.verdict import Evidence
from fusecheck.rewrite import edits
from fusecheck.rewrite.candidate import Candidate, valid_case
from fusecheck.rewrite.input_edits import without_gradients

# Compiles whose new signal waits for dry runs. The oldest go, since theirs is the most common.
_WAITING = 64
# Signal that a worker has reached this often is common.
_COMMON = 12
_TRIMS, _SMALL = 4, 10


@dataclass(eq=False)
class Program:
    case: Case
    source: str
    # Its place in the run. A saved case has none.
    number: int | None = None
    evidence: Evidence = field(default_factory=Evidence)
    # How its check ended, once it has.
    status: str = ""


class Feedback:
    def __init__(
        self,
        tested: Executor,
        send: Send,
        vouches: bool,
        previews: Callable[[Case], Preview] | None = None,
    ) -> None:
        """If it `vouches`, a program that has passed alone is kept as evidence for later runs."""
        self._tested, self._send, self._vouches = tested, send, vouches
        self._previews = previews
        # Another process, whose caches have not seen the batch.
        self._dry = Executor(tested.target, tested.build, tested.worker)
        self._reads_python = bool(tested.target.observed and tested.driver.observed)
        # Signal that the controller need hear no more of.
        self._held, self._times = set[str](), Counter[str]()
        self._allowance, self._compiles = budget.Allowance(budget.FEEDBACK), 0
        self._waiting = deque[tuple[list[Case], frozenset[str]]](maxlen=_WAITING)

    def take(self, programs: Sequence[Program], result: Result, alone: bool) -> None:
        """The programs have passed, in a compile that gave `result`."""
        self._compiles += 1
        # Ever less often, since the compiler has soon imported all that it will.
        if self._reads_python and self._compiles in (1, 10, 100, 1000):
            self._send(Observable(self._tested.ask(observer.all_names)))
        if not self._reads_python:
            for program in programs:
                preview = self._previews(program.case) if self._previews else Preview()
                shown = shown_signal(program.case, preview, result.verdict.facts * alone)
                if novel := self._novel(shown | result.signal, [program]):
                    self._keep(program, novel, alone)
        elif not self._tested.driver.has_dry_run:
            if novel := self._novel(result.signal, programs):
                self._keep(programs[0], novel, alone)
        else:
            novel = self._novel(result.signal, programs)
            if novel and (drawn := [p.case for p in programs if p.number is not None]):
                self._waiting.append((drawn, novel))
            while self._waiting and self._allowance.is_left:
                with self._allowance.spending():
                    self._attribute(*self._waiting.pop())

    def _novel(self, signal: frozenset[str], checked: Sequence[Program] = ()) -> frozenset[str]:
        asked, sources = signal - self._held, tuple(program.source for program in checked)
        novel = self._send(Reached(asked, sources)) if asked else asked
        self._times.update(asked - novel)
        self._held.update(name for name in asked if self._times[name] >= _COMMON)
        return novel

    def _attribute(self, cases: Sequence[Case], signal: frozenset[str]) -> None:
        novel = self._novel(signal)
        for case in sorted(cases, key=lambda case: len(case.program.nodes)):
            if not novel:
                return
            novel -= self._screen(case)
        # The rest needs several programs together, or comes and goes.
        self._held |= novel

    def _screen(self, case: Case) -> frozenset[str]:
        """Keep a small form of the case if its dry run reaches new signal. Returns that."""
        if novel := self._novel(self._dry_signal(case)):
            case = self._trimmed(case, novel)
            self._send(Keep(case, novel, batch_kind(case), passed_alone=False))
        return novel

    def _dry_signal(self, case: Case) -> frozenset[str]:
        return dry_signal(self._dry.execute(case, observe=True, dry=True))

    def _trimmed(self, case: Case, needed: frozenset[str]) -> Case:
        tries = 0
        for simpler in (_plainer, _shorter, _shorter):
            for candidate in simpler(case):
                if tries < _TRIMS and (small := valid_case(candidate)) and small != case:
                    tries += 1
                    if needed <= self._dry_signal(small):
                        case = small
                        break
        return case

    def _keep(self, program: Program, novel: frozenset[str], alone: bool) -> None:
        if program.number is None:
            return
        if is_evidence := alone and self._vouches:
            # One pass may be luck, and a later failure would then count as a regression.
            self._tested.restart_elsewhere()
            if self._tested.check(program.case).status != "passed":
                return
        kind = batch_kind(program.case) if self._tested.driver.batch > 1 else ""
        self._send(Keep(program.case, novel, kind, is_evidence))


def dry_signal(result: Result) -> frozenset[str]:
    """The signal of a dry run, unless that shows the program to fail."""
    # ATen refuses some graphs that generated code gets right, such as overlapping copies.
    is_refused = result.code and result.verdict.failure and result.verdict.failure.kind == "error"
    return result.signal if result.verdict.status == "passed" or is_refused else frozenset()


def _plainer(case: Case) -> Iterator[Candidate]:
    """With one compile, and in fewer modes, it is quicker and shares a batch with more others."""
    calls = tuple(call for call in case.calls if call.args == case.calls[0].args)
    once = replace(case, calls=calls, history=(), options=replace(case.options, threads=1))
    yield lambda: replace(without_gradients(once), options=Options())
    for name in case.options.switches if len(case.options.switches) > 1 else ():
        yield partial(replace, without_gradients(once), options=Options(switches=(name,)))
    yield lambda: replace(once, options=replace(once.options, switches=()))
    yield lambda: once


def _shorter(case: Case) -> Iterator[Candidate]:
    if (length := len(case.program.nodes)) > _SMALL:
        yield partial(edits.truncated, case, length // 2)
        yield partial(edits.cut, case, range(length // 2), keep_layouts=True)
