"""Cases with regions, custom ops, sizes that depend on data, random ops, or several steps."""

from dataclasses import replace

from fusecheck.eager.arguments import make_storages
from fusecheck.eager.trace import has_constructs, is_small, trace, written_inputs
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import FALLBACK_RANDOM, Call, Case, Program
from fusecheck.ir.dtypes import FLOAT
from fusecheck.ops import OPS
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.oracle.bounds.reference import run_reference
from fusecheck.oracle.draws import Draws, has_draws, with_draws_inlined
from fusecheck.rewrite.input_edits import constrained_inputs, with_persistent
from fusecheck.strategies import data_forms, region_forms
from fusecheck.strategies.choices import Choices
from fusecheck.strategies.forms import FORMS, forms_in

FORMS.update(forms_in(region_forms, data_forms))

_RANDOM = {"dropout": 4.0, **dict.fromkeys(("rand", "randn", "randint", "rand_like"), 1.0)}
_RANDOM |= {"randn_like": 1.0, "bernoulli": 1.0}
# Ops that are drawn together, each with its weight, and the share of cases for each such group.
_GROUPS: tuple[tuple[dict[str, float], float], ...] = (
    ({"cond": 1}, 2),
    ({"while_loop": 1}, 2),
    ({"scan": 1}, 1.5),
    ({"checkpoint": 1}, 1),
    ({"autograd_function": 1}, 1),
    # Each takes as long to compile as a dozen others.
    ({"flex_attention": 1}, 0.25),
    ({"custom_op": 1}, 4),
    ({"triton_kernel": 1}, 2),
    ({"nonzero": 1, "masked_select": 1, "mask_index": 1.5, "item": 3}, 4),
    (_RANDOM, 2),
    (_RANDOM | {"checkpoint": 1}, 1),
    ({"no_grad": 1}, 2),
)
# Their purpose is in the backward pass.
_FOR_GRADIENTS = frozenset({"checkpoint", "autograd_function", "dropout", "no_grad"})


def with_constructs(choose: Choices, vocabulary: Vocabulary) -> Vocabulary:
    """The vocabulary with one or two groups of those ops."""
    shares = {
        i: share for i, (ops, share) in enumerate(_GROUPS) if all(map(vocabulary.allows, ops))
    }
    weights = dict(vocabulary.weights)
    for _ in range(choose.weighted({1: 3, 2: 1}) if shares else 0):
        weights |= _GROUPS[choose.weighted(shares)][0]
    return replace(vocabulary, weights=weights)


def gradient_share(vocabulary: Vocabulary, program: Program) -> float:
    share = vocabulary.gradient_share
    is_wanted = any(node.op in _FOR_GRADIENTS for node in program.all_nodes)
    return max(share, 0.8) if share and is_wanted else share


def without_idle_checkpoints(case: Case) -> Case:
    """Where there is no backward pass, AOTAutograd refuses a checkpoint that draws numbers."""
    if case.program.has_gradients or not has_draws(case.program):
        return case
    return replace(case, program=with_draws_inlined(case.program))


def is_checkable(program: Program, call: Call) -> bool:
    """Whether the call is valid, and rounding decides none of its branches and sizes."""
    try:
        trace(program, call)
        storages = make_storages(program, call, "cpu") if is_small(call) else None
        if storages is not None and has_draws(program):
            draws = Draws(program, call)
            call, storages = draws.given(draws.of_eager(storages, 0, "cpu"), storages, "cpu")
            program = draws.replayed
        if storages is not None and any(_is_decided_by_data(n.op) for n in program.all_nodes):
            run_reference(program, call, storages, "cpu")
    except InvalidCase:
        return False
    return storages is not None


def _is_decided_by_data(op: str) -> bool:
    return bool(OPS[op].sizing) or op in ("cond", "while_loop")


def shows_draws(case: Case) -> bool:
    """Whether its outputs show each draw, so that it needs no particular stream."""
    try:
        for call in dict.fromkeys(case.calls) if has_draws(case.program) else ():
            Draws(case.program, call).require_visible()
    except InvalidCase:
        return False
    return True


def checkable(vocabulary: Vocabulary, case: Case) -> Case:
    """With only the calls that can be checked, and eager's stream if needed. Raises InvalidCase."""
    if not has_constructs(case.program):
        return case
    good = {call: is_checkable(case.program, call) for call in dict.fromkeys(case.calls)}
    case = replace(case, calls=tuple(call for call in case.calls if good[call]))
    if not case.calls or not (vocabulary.eager_stream or shows_draws(case)):
        raise InvalidCase("no call can be checked")
    return case if shows_draws(case) else with_eager_stream(case)


def with_eager_stream(case: Case) -> Case:
    switches = tuple(dict.fromkeys((*case.options.switches, FALLBACK_RANDOM)))
    return replace(case, options=replace(case.options, switches=switches))


def in_steps(choose: Choices, case: Case) -> Case:
    """The case with the float inputs that it writes, and some others, kept from call to call."""
    program, infos = case.program, trace(case.program, case.calls[0])
    written, constrained = written_inputs(program, infos), constrained_inputs(case)
    for call in case.distinct_calls:
        # Parameters have no base, which AOTAutograd needs of inputs that share a storage.
        homes = [getattr(arg, "storage", None) for arg in call.args]
        constrained |= {
            n for n, home in zip(program.input_names, homes, strict=True) if homes.count(home) > 1
        }
    free = (p.name for p in program.inputs if p.kind == "tensor" and p.dtype in FLOAT)
    kept = [n for n in free if n not in constrained and (n in written or choose.chance(0.4))]
    # What a step leaves is not known here, and could make the next one invalid.
    is_steady = not has_draws(program) and not any(
        _is_decided_by_data(n.op) for n in program.all_nodes
    )
    is_steady &= constrained.isdisjoint(written)
    return with_persistent(case, kept) if is_steady else case
