"""Running a drawn case under autocast."""

from dataclasses import replace

from fusecheck.eager.autocast import autocast_nodes
from fusecheck.eager.trace import is_small
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import AUTOCAST, Case
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.strategies.choices import Drawn

# Of the cases that autocast would change, which are few.
_SHARE = 0.3


def perhaps_under_autocast(choose: Drawn, vocabulary: Vocabulary, case: Case) -> Case:
    has_switch = any(switch.name == AUTOCAST for switch in vocabulary.switches)
    if not (has_switch and choose.chance(_SHARE) and all(map(is_small, case.calls))):
        return case
    try:
        if not all(autocast_nodes(case.program, call) for call in case.distinct_calls):
            return case
    except InvalidCase:
        # An op that needs operands of one dtype now gets two.
        return case
    return replace(case, options=replace(case.options, switches=(*case.options.switches, AUTOCAST)))
