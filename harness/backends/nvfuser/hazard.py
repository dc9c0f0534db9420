"""Old-value hazards: an input is stored to while its old contents are needed elsewhere.

A backend whose graph has no program order gets these wrong in countless shapes, all for one
reason. So they are told by a test of their own, and reported as one class.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from fusecheck.backends.diagnosis import Diagnosis
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Case, Program, View, make_node
from fusecheck.ir.signature import Signature, same_symptom
from fusecheck.ir.verdict import Check, FailedCase, Failure, Verdict, same_failure
from fusecheck.ops import OPS
from fusecheck.rewrite.candidate import valid_case
from fusecheck.rewrite.edits import fresh_name
from fusecheck.rewrite.functionalise import functional_program

HAZARD = "hazard:old-value"


class OldValueHazard(Diagnosis):
    name = "old-value hazard"
    note = (
        "An input is written while its old contents are needed elsewhere, and the same graph is "
        "right when it stores into a separate tensor. nvFuser does not promise to order such reads "
        "before the store, so this may be intended."
    )

    def __init__(self) -> None:
        self.cure = with_separate_targets

    def test(
        self,
        backend: str,
        failed: FailedCase,
        check: Callable[[Case], Verdict],
        known: Collection[Signature],
    ) -> Signature | FailedCase:
        case, failure = failed.case, failed.failure
        last = replace(case, calls=case.calls[: failure.call + case.options.threads])
        separate = could_explain(case, failure) and valid_case(partial(with_separate_targets, last))
        if not separate:
            return failed
        verdict = check(separate)
        # After a crash this is another process, in which the case itself might pass too.
        if verdict.status == "passed" and (
            failure.kind != "crash" or same_failure(check(last), failure)
        ):
            return hazard_signature(backend, failure, known)
        if verdict.failure and verdict.failure.kind in ("value", "mutation"):
            return replace(failed, case=separate, failures=verdict.failures)
        return failed

    def claims(self, signature: Signature) -> bool:
        return HAZARD in signature.features

    def preserving(self, check: Check, failure: Failure) -> Check:
        def guarded(case: Case, repeats: int) -> Verdict:
            has_one = valid_case(partial(with_separate_targets, case)) is not None
            return check(case, repeats) if has_one else Verdict("invalid", reason="no hazard")

        return guarded


def could_explain(case: Case, failure: Failure) -> bool:
    """Whether a hazard can fail so. It crashes only on the device, by an overwritten index."""
    indexes = any(OPS[node.op].indices for node in case.program.nodes)
    return failure.kind in ("value", "mutation") or (failure.on_device and indexes)


def hazard_signature(backend: str, failure: Failure, known: Collection[Signature]) -> Signature:
    """The class's signature. Old contents may end in an output or an input, so either will do."""
    features = (HAZARD, "hazard:race") if failure.race else (HAZARD,)
    own = Signature(backend, failure.kind, failure.error, features)
    alike = (s for s in known if s.features == features and same_symptom(s, failure))
    return own if own in known else next(alike, own)


def with_separate_targets(case: Case) -> Case:
    """The same graph, storing into twins of its inputs. Raises InvalidCase if it has no hazard."""
    program = functional_program(case)
    stores = {node.target: node.reads[1] for node in program.nodes if node.written}
    if not any(_is_needed_elsewhere(program, *store) for store in stores.items()):
        raise InvalidCase("no hazard")
    calls = list(case.calls)
    twins = {}
    for position, parameter in enumerate(case.program.inputs):
        if parameter.name in stores:
            twins[parameter.name] = fresh_name(program)
            twin = replace(parameter, name=twins[parameter.name])
            program = replace(program, inputs=(*program.inputs, twin))
            for number, call in enumerate(calls):
                view = call.args[position]
                assert isinstance(view, View)
                args = (*call.args, View(len(call.storages), view.layout))
                storages = (*call.storages, call.storages[view.storage])
                calls[number] = replace(call, args=args, storages=storages)
    nodes = [node for node in program.nodes if not node.written]
    nodes += [make_node("", "copy_", twins[name], value) for name, value in stores.items()]
    outputs = tuple(twins.get(name, name) for name in program.outputs)
    return replace(case, program=Program(program.inputs, tuple(nodes), outputs), calls=tuple(calls))


def _is_needed_elsewhere(program: Program, name: str, stored: str) -> bool:
    """Whether the old contents of `name` reach anything but their own element of its store."""
    aligned, moved = {name}, set[str]()
    for node in program.nodes:
        op = OPS[node.op]
        reads = node.reads[1:] if 0 in op.shape_operands else node.reads
        stays = op.elementwise and moved.isdisjoint(reads)
        if (aligned | moved).isdisjoint(reads):
            continue
        if node.written or (stored in node.results and not stays):
            return True
        # What reads the stored value reads the new contents.
        (aligned if stays else moved).update(set(node.results) - {stored})
    return bool((aligned | moved).intersection(program.outputs) - {name})
