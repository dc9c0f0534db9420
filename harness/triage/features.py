"""The features of a case: what a shrunk one needs, and so what tells defects apart."""

from collections.abc import Collection, Iterator

from fusecheck.eager.arguments import storage_contents
from fusecheck.eager.trace import largest_value, trace, written_inputs
from fusecheck.ir.case import Call, Case, Node, Storage, View
from fusecheck.ir.dtypes import COMPLEX, FLOAT, INT
from fusecheck.ir.layout import layout_traits
from fusecheck.ops import OPS
from fusecheck.rewrite.input_edits import structural_inputs

# No shrunk case keeps this many elements unless it needs them.
_SIZES = {"size:medium": 2**7, "size:large": 2**14}

_DTYPE_CLASSES = {"float16": "half", "bfloat16": "half", "int32": "integer", "int64": "integer"}
_DTYPE_CLASSES |= {"int8": "byte", "uint8": "byte"}


def op_feature(node: Node) -> str:
    op = OPS[OPS[node.op].functional or node.op]
    # Whether an axis was expanded inside the graph or before it is seldom another defect.
    return "layout:expanded" if op.broadcasts else f"op:{op.spelling_of or op.name}"


def family_feature(node: Node) -> str:
    return f"any:{'write' if node.written else OPS[node.op].family}"


def dtype_feature(dtype: str) -> str:
    return f"dtype:{_DTYPE_CLASSES.get(dtype, dtype)}"


def node_features(node: Node) -> set[str]:
    return {op_feature(node), family_feature(node), f"any:{OPS[node.op].family}"}


def needed_features(case: Case, interchangeable: Collection[int]) -> frozenset[str]:
    """A shrunk case's features. At the positions `interchangeable`, a stand-in fails too."""
    features = input_features(case)
    for position, node in enumerate(case.program.nodes):
        if position not in interchangeable:
            features.add(op_feature(node))
        if position in interchangeable or node.written:
            features.add(family_feature(node))
    return frozenset(features)


def present_features(case: Case) -> frozenset[str]:
    """Every feature that shrinking `case` could come to need."""
    features = input_features(case).union(*map(node_features, case.program.nodes))
    targets = {node.target for node in case.program.writes}
    for name, info in trace(case.program, case.calls[-1]).items():
        # Shrinking can turn any value into an input.
        groups = ("layout", "written") if name in targets else ("layout",)
        features.update(f"{g}:{trait}" for g in groups for trait in layout_traits(info.layout))
        features.add(dtype_feature(info.dtype))
    return frozenset(features)


def input_features(case: Case) -> set[str]:
    options, program = case.options, case.program
    flags = {
        "option:symbolic-sizes": options.symbolic_sizes,
        "option:threads": options.threads > 1,
        "calls:several": len(case.calls) > 1,
        "calls:history": bool(case.history),
        "output:input": not set(program.input_names).isdisjoint(program.outputs),
        "output:repeated": len(set(program.outputs)) < len(program.outputs),
        "input:scalar": any(parameter.kind != "tensor" for parameter in program.inputs),
    }
    features = {name for name, present in flags.items() if present}
    features.update(f"option:{switch}" for switch in options.switches)
    for call in case.distinct_calls:
        features.update(_call_features(case, call))
    return features


def _call_features(case: Case, call: Call) -> Iterator[str]:
    program = case.program
    infos = trace(program, call)
    written, structural = written_inputs(program, infos), structural_inputs(case)
    yield from (name for name, least in _SIZES.items() if largest_value(infos) >= least)
    shared = len({view.storage for view in call.views}) < len(call.views)
    if shared:
        yield "input:shared-storage"
    if len({infos[name].root for name in written}) > 1:
        yield "written:several-inputs"
    for parameter, arg in zip(program.inputs, call.args, strict=True):
        if not isinstance(arg, View):
            continue
        # Inputs in one storage need offsets merely to lie apart.
        for trait in layout_traits(arg.layout) - ({"offset"} if shared else set()):
            shapes_memory = trait in ("gapped", "permuted", "offset")
            group = "written" if parameter.name in written and shapes_memory else "layout"
            yield f"{group}:{trait}"
        if parameter.name not in structural:
            if parameter.dtype != "float32":
                yield dtype_feature(parameter.dtype)
            if _has_extremes(call.storages[arg.storage]):
                yield "values:extreme"


def _has_extremes(storage: Storage) -> bool:
    if storage.values.kind == "wide":
        return storage.dtype in FLOAT | COMPLEX
    if storage.values.kind != "literal" or storage.dtype not in FLOAT | INT:
        return storage.values.kind == "extreme" and storage.dtype != "bool"
    sizes = storage_contents(storage).double().abs()
    return not bool(((sizes < 2**15) & ((sizes > 2**-14) | (sizes == 0))).all())
