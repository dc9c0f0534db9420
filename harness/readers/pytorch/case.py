"""A user's calls as cases, which can be given derived bounds and be shrunk."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import torch

from fusecheck.eager.arguments import make_arguments, storage_id
from fusecheck.eager.tracing.inputs import Inputs, Untraceable
from fusecheck.eager.tracing.tracer import Level
from fusecheck.eager.user_file import UserFile
from fusecheck.errors import InvalidCase, UsageError
from fusecheck.ir.case import FALLBACK_RANDOM, Case, Options, Program
from fusecheck.ir.verdict import Decided
from fusecheck.ops.validation import validate_case
from fusecheck.oracle.check import EagerOutOfBounds
from fusecheck.oracle.draws import has_draws
from fusecheck.oracle.pieces import in_pieces
from fusecheck.readers.pytorch.as_written import EagerRun
from fusecheck.readers.pytorch.calls import TracedCall, forward_only, traced_calls
from fusecheck.readers.pytorch.common import CommonProgram, Differ
from fusecheck.readers.pytorch.inputs import described_calls
from fusecheck.readers.tracebacks import headline_of
from fusecheck.rewrite.candidate import valid_case
from fusecheck.rewrite.decompose import plainly_spelled
from fusecheck.rewrite.edits import without_writes
from fusecheck.rewrite.input_edits import with_persistent
from fusecheck.rewrite.prune import case_traces
from fusecheck.rewrite.resize import index_inputs
from fusecheck.rewrite.spelling import settled

# The later calls of a loop repeat these, and are still checked as written.
FIRST_CALLS = range(12)
_Used = TypeVar("_Used")


@dataclass(frozen=True)
class Traced:
    """A file's calls as programs."""

    # One for each compiled function, or for each of its calls if they run different ops.
    cases: tuple[Case, ...] = ()
    # The calls whose bounds grow too wide, each cut into pieces.
    pieces: tuple[Case, ...] = ()
    # By call, for its pieces if it has any.
    decided: tuple[Decided, ...] = ()
    # Whether the file makes more calls than were traced.
    leaves_calls: bool = False


def traced_case(file: UserFile, spelled: bool = False) -> Case:
    """The first case of a file for the CPU. Raises Untraceable or UsageError."""
    eager = EagerRun(file)
    cases = _spelled_cases(eager, "cpu") if spelled else []
    return (cases or _first_faithful(eager, "cpu", _cases))[0]


def traced(eager: EagerRun, device: str, decomposes: bool = False) -> Traced:
    """The calls of a run on the CPU, to be checked on `device`. Raises Untraceable.

    `decomposes` is for a backend that takes no generic node.
    """

    def with_pieces(calls: list[TracedCall]) -> Traced:
        each = [(call.program, call.recorder.inputs, call.options) for call in calls]
        return replace(_in_pieces(each), cases=tuple(_cases(calls)))

    result = _first_faithful(eager, device, with_pieces, decomposes)
    cases = (() if decomposes else tuple(_spelled_cases(eager, device))) or result.cases
    return replace(result, cases=cases, leaves_calls=len(eager.calls) > len(FIRST_CALLS))


def _spelled_cases(eager: EagerRun, device: str) -> list[Case]:
    """With the user's own calls. Empty if those are not all, as where it runs a backward pass."""
    with contextlib.suppress(Untraceable), _as_untraceable():
        return [settled(c) for c in _cases(traced_calls(eager, device, "spelled", FIRST_CALLS))]
    return []


def cases_in_pieces(cases: Sequence[Case]) -> Traced:
    """Cases that are no trace, in pieces. All stay whole if one cannot be cut."""
    calls = (
        (case.program, Inputs().extended(make_arguments(case.program, call)), case.options)
        for case in map(plainly_spelled, cases)
        for call in case.distinct_calls[: len(FIRST_CALLS)]
    )
    with contextlib.suppress(Untraceable), _as_untraceable():
        return replace(_in_pieces(list(calls)), cases=tuple(cases))
    return Traced(tuple(cases))


def other_traces(eager: EagerRun, device: str, call: int) -> list[Case]:
    """More forms of one call: finely cut, with its backward pass as ops or not, or op for op."""
    cases: list[Case] = []
    for level in ("aten", "verbatim"):
        with contextlib.suppress(Untraceable), _as_untraceable():
            (found,) = traced_calls(eager, device, level, [call], with_variants=True)
            for program in (found.program, *found.variants):
                whole = [(program, found.recorder.inputs, found.options)]
                cases += _in_pieces(whole, fine=True).pieces + _in_pieces(whole).pieces
                cases.append(_case(program, [found.recorder.inputs], found.options))
            if found.differentiates_twice:
                twice = replace(found.options, double_backward=True)
                cases.append(_case(found.variants[0], [found.recorder.inputs], twice))
    pure = (valid_case(partial(without_writes, c)) for c in cases if c.program.has_gradients)
    return list(dict.fromkeys([*cases, *filter(None, pure)]))


def _in_pieces(calls: list[tuple[Program, Inputs, Options]], fine: bool = False) -> Traced:
    pieces, decided = [], []
    for program, inputs, options in calls:
        found = in_pieces(forward_only(program), inputs.call, inputs.copied(), fine)
        decided.append(found.decided)
        if found.program:
            pieces.append(_case(found.program, [inputs.extended(found.values)], options))
    return Traced((), tuple(pieces), tuple(decided))


def _first_faithful(
    eager: EagerRun, device: str, use: Callable[[list[TracedCall]], _Used], decomposes: bool = False
) -> _Used:
    """Try the levels from the one that reads best to the one that translates least."""
    levels: tuple[Level, ...] = ("aten",) if eager.has_gradients else ("python", "aten")
    for level in ("decomposed", *levels) if decomposes else levels:
        with contextlib.suppress(Untraceable), _as_untraceable():
            return use(traced_calls(eager, device, level, FIRST_CALLS))
    with _as_untraceable():
        return use(traced_calls(eager, device, "verbatim", FIRST_CALLS))


@contextlib.contextmanager
def _as_untraceable() -> Iterator[None]:
    try:
        yield
    except (Untraceable, torch.OutOfMemoryError):
        raise
    except (InvalidCase, UsageError) as error:
        raise Untraceable(f"a case cannot hold it ({str(error).rstrip('.')})") from None
    except EagerOutOfBounds:
        raise Untraceable("fusecheck's error bounds do not cover one of its ops") from None
    except Exception as error:
        # It has run without the tracer, so this is no mistake of the user's.
        raise Untraceable(f"tracing it raised {headline_of(error)}") from error


def _cases(calls: list[TracedCall]) -> list[Case]:
    cases = []
    for site in {id(call.site): call.site for call in calls}.values():
        own = [call for call in calls if call.site is site]
        try:
            common = CommonProgram([c.program for c in own], [c.recorder.values for c in own])
            inputs = [
                call.recorder.inputs.extended([numbers[i] for numbers in common.added.values()])
                for i, call in enumerate(own)
            ]
            cases.append(
                with_persistent(_case(common.program, inputs, own[0].options), _state(own))
            )
        except Differ:
            cases += [_case(call.program, [call.recorder.inputs], call.options) for call in own]
    return cases


def _state(calls: list[TracedCall]) -> list[str]:
    """The inputs that the calls write, and that are the same tensors in each."""
    first = calls[0].recorder.values
    written = {storage_id(first[name]) for node in calls[0].program.writes for name in node.written}
    return [
        p.name
        for p in calls[0].program.inputs
        if p.kind == "tensor" and len(calls) > 1 and storage_id(first[p.name]) in written
        if len({storage_id(call.recorder.values[p.name]) for call in calls}) == 1
    ]


def _case(program: Program, inputs: list[Inputs], options: Options) -> Case:
    indices = index_inputs(program)
    positions = {i for i, parameter in enumerate(program.inputs) if parameter.name in indices}
    if has_draws(program):
        options = replace(options, switches=(FALLBACK_RANDOM,))
    case = Case(program, described_calls(inputs, positions), options)
    validate_case(case)
    case_traces(case)
    return case
