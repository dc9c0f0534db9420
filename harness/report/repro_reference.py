"""How a repro gets the right answer, where calling `f` in eager is not enough."""

import inspect
from dataclasses import dataclass

from fusecheck.eager.plausible import implausible
from fusecheck.ir.case import FALLBACK_RANDOM, Case
from fusecheck.ir.verdict import Failure
from fusecheck.ops.regions import TRACED_IN_EAGER
from fusecheck.ops.source import function_source
from fusecheck.oracle.draws import IMPLAUSIBLE, Draws, has_draws
from fusecheck.rewrite.regions import inlined

# Even in eager these run through the code under test, or through another compiler.
_COMPILED_IN_EAGER = TRACED_IN_EAGER | {"triton_kernel"}


@dataclass(frozen=True)
class ReproReference:
    definitions: tuple[str, ...] = ()
    # Lines that set `expected` from `expected_inputs`, and whether those need `outputs` too.
    lines: tuple[str, ...] = ("expected = f(*expected_inputs)",)
    needs_outputs: bool = False
    # Lines that come just before the compiled call.
    seeding: tuple[str, ...] = ()


def repro_reference(case: Case, failure: Failure, has_results: bool) -> ReproReference:
    program, call = case.program, case.calls[failure.call]
    seeding = (f"torch.manual_seed({failure.call})",) * has_draws(program)
    if not has_results:
        return ReproReference(seeding=seeding)
    arguments, definitions, before, note = "*expected_inputs", [], [*seeding], ""
    needs_outputs = bool(seeding) and FALLBACK_RANDOM not in case.options.switches
    has_fixed_data = not any(parameter.persistent for parameter in program.inputs)
    if has_fixed_data and any(node.op in _COMPILED_IN_EAGER for node in program.all_nodes):
        program = inlined(
            program, call, lambda node: node.op in {*_COMPILED_IN_EAGER, "checkpoint"}
        )
        note = "# The ops that f runs for these inputs.\n"
    if needs_outputs:
        draws = Draws(program, call)
        shown = (
            f"(outputs[{i}] != 0).to(outputs[{i}])"
            if n.op == "dropout"
            else f"outputs[{i}].clone()"
            for n, i in zip(draws.nodes, draws.places, strict=True)
        )
        program, arguments, before = (
            draws.replayed,
            f"{arguments}, *drawn",
            [f"drawn = [{', '.join(shown)}]"],
        )
        note = "# The same as f, but it is given what the compiled code drew.\n"
        if failure.pattern == IMPLAUSIBLE:
            definitions.append(inspect.getsource(implausible))
            before.append(f"draws = [(*kind, x) for kind, x in zip({draws.distributions}, drawn)]")
    if note:
        *preamble, function = function_source(program, name="reference").split("\n\n\n")
        definitions += [*(f"{part}\n" for part in preamble), note + function]
    lines = (*before, f"expected = {'reference' if note else 'f'}({arguments})")
    return ReproReference(tuple(definitions), lines, needs_outputs, seeding)
