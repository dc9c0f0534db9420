"""A given program on drawn inputs, or among drawn ops."""

from dataclasses import replace
from functools import partial

from fusecheck.eager.trace import is_small, runs_in_eager, trace, written_inputs
from fusecheck.ir.case import Case, Storage, Values, View, fitted_call
from fusecheck.ir.dtypes import COMPLEX, FLOAT
from fusecheck.ops import OPS
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.rewrite.candidate import valid_case
from fusecheck.rewrite.input_edits import constrained_inputs, unshared
from fusecheck.strategies.autocast import perhaps_under_autocast
from fusecheck.strategies.calls import CallDrawer
from fusecheck.strategies.choices import Drawn
from fusecheck.strategies.generate import Limits, draw_case, perhaps_with_gradients, with_calls
from fusecheck.strategies.memory_layouts import draw_layout
from fusecheck.strategies.swarm import draw_swarm

_ADDED_OPS = 3


def draw_inputs(choose: Drawn, vocabulary: Vocabulary, limits: Limits, case: Case) -> Case:
    """The same program, on inputs with drawn layouts and data, and with drawn calls."""
    relaid, layouts = _relaid(choose, vocabulary, case)
    return with_calls(choose, vocabulary, limits, relaid, layouts)


def draw_setting(choose: Drawn, vocabulary: Vocabulary, case: Case) -> Case:
    """The case's ops on drawn layouts and among drawn ops, so that they are fused."""
    relaid, _ = _relaid(choose, vocabulary, case)
    drawn = draw_case(choose, vocabulary, Limits(1, _ADDED_OPS), relaid)
    drawn = perhaps_under_autocast(choose, vocabulary, drawn)
    return perhaps_with_gradients(choose, vocabulary, drawn)


def _relaid(choose: Drawn, vocabulary: Vocabulary, case: Case) -> tuple[Case, frozenset[str]]:
    """The first call with other layouts, and the kinds of layout that were allowed."""
    details, case = choose.step(), _first_call(case)
    swarm = draw_swarm(choose, details, vocabulary, slow=False)
    program, (call,) = case.program, case.calls
    written, constrained = written_inputs(program, trace(program, call)), constrained_inputs(case)
    # Nothing says what data an op without a record admits, so it keeps the values it came with.
    constrained.update(n for node in program.nodes if OPS[node.op].generic for n in node.reads)
    for position, view in CallDrawer(details, vocabulary, program, call).movable.items():
        name, storages = program.inputs[position].name, list(call.storages)
        layout = draw_layout(details, view.layout.sizes, swarm.layouts, writable=name in written)
        dtype = storages[view.storage].dtype
        if name not in constrained and dtype in FLOAT | COMPLEX:
            storages[view.storage] = Storage(dtype, 0, Values(swarm.values, details.seed()))
        args = [*call.args[:position], View(view.storage, layout), *call.args[position + 1 :]]
        relaid = replace(case, calls=(fitted_call(args, storages),))
        # A view of an expanded input cannot be written, and a reshape may now copy.
        call = relaid.calls[0] if _runs(relaid) else call
    return replace(case, calls=(call,)), swarm.layouts


def _first_call(case: Case) -> Case:
    return unshared(Case(case.program, case.calls[:1]))


def _runs(case: Case) -> bool:
    (call,) = case.calls
    is_valid = valid_case(partial(replace, case)) is not None
    return is_valid and (is_small(call) or runs_in_eager(case.program, call))
