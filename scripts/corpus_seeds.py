"""A sweep of the seeds. Most of an op's samples are alike to a compiler, and need no dry run."""

from typing import Any

from fusecheck.ir.case import Case, Node
from fusecheck.ir.dtypes import COMPLEX, FLOAT
from fusecheck.ops import OPS
from fusecheck.ops.generic import arguments_of, base_name
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.readers.seeds import lone_case
from fusecheck.strategies.choices import Details
from fusecheck.strategies.gradients import with_gradients


def seed_cases(seed: int, turn: int, vocabulary: Vocabulary) -> list[Case]:
    """First with gradients, as that compiles the forward pass too."""
    case = lone_case(seed, turn, vocabulary)
    return list(dict.fromkeys((with_gradients(Details(str(turn)), case), case))) if case else []


def traits(case: Case) -> frozenset[str]:
    """Each op beside the sort of each argument, in the forward pass and in the backward one."""
    program = case.program
    found = {f"{base_name(n.op)} {each}" for n in program.nodes for each in ("", *_arguments(n))}
    ops = [base_name(node.op) for node in program.nodes]
    dtypes = {each.dtype for each in program.inputs[:1]}
    found.add(f"{ops} {bool(dtypes & FLOAT)} {bool(dtypes & COMPLEX)}")
    if len(ops) > 1:
        found.add(f"{ops} {case.options.switches} {program.has_gradients} {dtypes}")
    return frozenset(found | {f"{each} backward" for each in found if program.has_gradients})


def _arguments(node: Node) -> list[str]:
    named = node.keywords
    if OPS[node.op].generic:
        positional, keywords = arguments_of(node)
        named = {**dict(zip(map(str, range(len(positional))), positional, strict=True)), **keywords}
    return [f"{name} {_sort(value)}" for name, value in named.items()]


def _sort(value: Any) -> str:
    if isinstance(value, list | tuple):
        return str(sorted(set(map(_sort, value))))
    if type(value) in (int, float):
        return f"{type(value).__name__} {(value > 0) - (value < 0) + (value > 1)}"
    return value if isinstance(value, str) else str(value is True or type(value).__name__)
