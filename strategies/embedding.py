"""Setting a given program inside one that is being drawn."""

from fusecheck.eager.trace import largest_value, trace
from fusecheck.ir.case import Case, Storage, View
from fusecheck.rewrite.input_edits import constrained_inputs
from fusecheck.strategies.builder import Builder, Term, Value
from fusecheck.strategies.motifs import derived


def embed(b: Builder, case: Case) -> None:
    """Add the case's ops as they are, some of them fed by drawn ones. Raises DeadEnd."""
    program, call = case.program, case.calls[0]
    b.max_elements = max(b.max_elements, largest_value(trace(program, call)))
    constrained = constrained_inputs(case)
    terms: dict[str, Term] = {}
    for parameter, arg in zip(program.inputs, call.args, strict=True):
        if not isinstance(arg, View):
            terms[parameter.name] = b.new_number(arg)
        elif parameter.kind == "cpu_scalar":
            terms[parameter.name] = b.new_cpu_scalar(
                parameter.dtype, call.storages[arg.storage].values
            )
        else:
            storage = Storage(parameter.dtype, arg.layout.extent, call.storages[arg.storage].values)
            terms[parameter.name] = x = b.given_input(arg.layout, storage)
            if parameter.name not in constrained and b.choose.chance(0.3):
                with b.attempt():
                    terms[parameter.name] = derived(b, x)
    b.max_ops += len(program.nodes)
    for node in program.nodes:
        b.append(node, [terms[arg] if isinstance(arg, str) else arg for arg in node.args])
        if node.results:
            terms.update(zip(node.results, b.values[-len(node.results) :], strict=True))
    b.returned += [v for name in program.outputs if isinstance(v := terms[name], Value)]
