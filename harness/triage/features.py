"""The features of a case: what a shrunk one needs, and so what tells defects apart."""

import difflib
import functools
from collections.abc import Callable, Collection, Iterator
from typing import get_args

from fusecheck.backends.switches import declared_switches
from fusecheck.eager.arguments import storage_contents
from fusecheck.eager.trace import largest_value, trace, written_inputs
from fusecheck.ir import damage
from fusecheck.ir.case import Call, Case, GradientLayout, Node, Storage, View
from fusecheck.ir.dtypes import ALL, COMPLEX, FLOAT, FLOAT8, INT
from fusecheck.ir.layout import TRAITS, layout_traits
from fusecheck.ir.signature import WRONG_DATA
from fusecheck.ir.verdict import Failure
from fusecheck.ops import OPS
from fusecheck.ops.callees import tensor_functions
from fusecheck.ops.generic import GETITEM, SETITEM, base_name, is_aten
from fusecheck.ops.migrations import RENAMED_OPS
from fusecheck.ops.record import Op
from fusecheck.ops.vocabulary import listed_spelling
from fusecheck.rewrite.decompose import decomposed
from fusecheck.rewrite.edits import has_large_constant
from fusecheck.rewrite.input_edits import constrained_inputs, structural_inputs

# No shrunk case keeps this many elements unless it needs them.
_SIZES = {"size:medium": 2**7, "size:large": 2**14}

_DTYPE_CLASSES = {"float16": "half", "bfloat16": "half", "int32": "integer", "int64": "integer"}
# A class keeps its first name: "byte" is any integer that C++ widens before it computes.
_DTYPE_CLASSES |= {"int8": "byte", "uint8": "byte", "int16": "byte", "complex128": "complex64"}
_DTYPE_CLASSES |= dict.fromkeys(FLOAT8, "float8")

_EXTREME = "values:extreme"

# Features of a case as a whole, each with its test.
_FLAGS: dict[str, Callable[[Case], object]] = {
    "option:symbolic-sizes": lambda case: case.options.symbolic_sizes,
    "option:double-backward": lambda case: case.options.double_backward,
    "option:threads": lambda case: case.options.threads > 1,
    "calls:several": lambda case: len(case.calls) > 1,
    "calls:history": lambda case: case.history,
    "output:input": lambda case: set(case.program.input_names) & set(case.program.outputs),
    "output:repeated": lambda case: len(set(case.program.outputs)) < len(case.program.outputs),
    _EXTREME: lambda case: any(map(has_large_constant, case.program.nodes)),
    "ops:spelled": lambda case: any(
        OPS[node.op].generic and not is_aten(node.op) for node in case.program.nodes
    ),
    "input:requires-grad": lambda case: case.program.has_gradients,
    "input:persistent": lambda case: any(p.persistent for p in case.program.inputs),
    "input:scalar": lambda case: any(p.kind != "tensor" for p in case.program.inputs),
}
# Each layout that output gradients may have, but the plain one.
GRADIENT_LAYOUTS: dict[str, GradientLayout] = {
    f"option:{layout}-output-gradients": layout for layout in get_args(GradientLayout)[1:]
}
_SHARED, _SEVERAL_WRITTEN = "input:shared-storage", "written:several-inputs"
# No finding has this. It narrows an entry whose defect does not show on small whole numbers.
PARTICULAR_DATA = "values:particular"
ANY_OP = "any:op"
# Features are a set, so without this a defect of two casts would cover every wrong cast.
SEVERAL_OPS = "ops:several"
# What shrinking leaves between the ops that matter.
GLUE = frozenset(
    f"op:{name}" for name in ("neg", "add", "sub", "mul", "where", "clone", "copy", "to", "full")
)
# These tell apart defects that need no particular op, layout or dtype.
_STRAY_WRITE, _WRONG_DATA = "damage:stray-write", "damage:wrong-data"
_MANY_AXES, _MANY_ELEMENTS = "shape:3-axes", "shape:9-elements"
FINE_FEATURES = frozenset({_STRAY_WRITE, _WRONG_DATA, _MANY_AXES, _MANY_ELEMENTS})


def listed_feature(text: str) -> str:
    """The feature that `text` plainly means, as op:Sum means op:sum, or else `text` itself."""
    return _spellings(len(OPS)).get(text.lower().replace(":torch.", ":"), text)


def nearest_feature(text: str) -> str | None:
    """The likeliest feature meant by a `text` that is none, or None if it is one.

    Diagnoses, a user's ops before their import, and undeclared switches are features that this
    cannot know, so its answer suits a warning and not an error.
    """
    spellings = _spellings(len(OPS))
    if listed_feature(text) in spellings or text.startswith(("op:aten.", "any:generic")):
        return None
    if text in (f"op:{base_name(name)}" for name in (GETITEM, SETITEM, *tensor_functions())):
        return None
    return spellings[difflib.get_close_matches(text.lower(), spellings, n=1, cutoff=0)[0]]


@functools.cache
def _spellings(ops_registered: int) -> dict[str, str]:
    """Every feature of a case, under its own name and under those of its ops or dtypes."""
    spellings = {f"op:{name}": _feature_of(op) for name, op in OPS.items()}
    spellings = {key.replace(":aten.", ":"): name for key, name in spellings.items()} | spellings
    spellings |= {f"op:{old}": spellings[f"op:{new}"] for old, new in RENAMED_OPS.items()}
    spellings |= {f"dtype:{dtype}": dtype_feature(dtype) for dtype in ALL}
    features = {*spellings.values(), *_FLAGS, *_SIZES, _SHARED, _SEVERAL_WRITTEN}
    features.update(FINE_FEATURES, GRADIENT_LAYOUTS, [ANY_OP, SEVERAL_OPS, PARTICULAR_DATA])
    features.update(f"any:{name}" for op in OPS.values() for name in (op.family, "write"))
    features.update(f"{group}:{trait}" for group in ("layout", "written") for trait in TRAITS)
    features.update(f"option:{name}" for name in declared_switches())
    return spellings | {name: name for name in features}


def op_feature(node: Node) -> str:
    return _feature_of(OPS[node.op])


def _feature_of(op: Op) -> str:
    if op.generic and not is_aten(op.name):
        op = OPS.get(listed_spelling(op.spelling_of, OPS), op)
    op = OPS[op.functional or op.name]
    # Whether an axis was expanded inside the graph or before it is seldom another defect.
    return "layout:expanded" if op.broadcasts else f"op:{op.spelling_of or op.name}"


def family_feature(node: Node) -> str:
    return f"any:{'write' if node.written else OPS[node.op].family}"


def dtype_feature(dtype: str) -> str:
    return f"dtype:{_DTYPE_CLASSES.get(dtype, dtype)}"


def node_features(node: Node) -> set[str]:
    return {op_feature(node), family_feature(node), f"any:{OPS[node.op].family}"}


def inner_features(node: Node) -> set[str]:
    """What a region's bodies hold beyond glue. Two defects of one kind of region differ in that."""
    inner = [each for body in node.bodies for each in body.program.all_nodes]
    features = {op_feature(each) for each in inner} - GLUE
    return features | {family_feature(each) for each in inner if each.written}


def needed_features(case: Case, interchangeable: Collection[int]) -> frozenset[str]:
    """A shrunk case's features. At the positions `interchangeable`, a stand-in fails too."""
    nodes, named = case.program.nodes, set[str]()
    for position, node in enumerate(nodes):
        if position not in interchangeable:
            named.add(op_feature(node))
        if position in interchangeable or node.written:
            named.add(family_feature(node))
        named |= inner_features(node)
    if any(named <= node_features(node) for node in nodes):
        named |= count_features(case)
    return frozenset(named | input_features(case))


def count_features(case: Case) -> set[str]:
    return {SEVERAL_OPS} if len(case.program.nodes) > 1 else set()


def culprit_nodes(case: Case, needs: Collection[str]) -> list[Node]:
    """The ops that are needed for what they do, and not merely to hand a tensor on."""
    computing = (node for node in case.program.nodes if not OPS[node.op].is_view)
    return [n for n in computing if op_feature(n) in needs and op_feature(n) not in GLUE]


def fine_features(case: Case, failure: Failure) -> set[str]:
    if failure.kind not in WRONG_DATA:
        return set()
    infos = trace(case.program, case.calls[-1])
    holds = {
        _STRAY_WRITE if failure.pattern in damage.MISPLACED_WRITES else _WRONG_DATA: True,
        _MANY_AXES: any(len(info.shape) >= 3 for info in infos.values()),
        _MANY_ELEMENTS: largest_value(infos) >= 9,
    }
    return {feature for feature, is_so in holds.items() if is_so}


def present_features(case: Case) -> frozenset[str]:
    """Every feature that shrinking `case` could come to need."""
    features = input_features(case).union(*map(node_features, case.program.all_nodes))
    # Once for the generic nodes, and once for the composites among their parts.
    for _ in range(2):
        case = decomposed(case)
        features.update(input_features(case), *map(node_features, case.program.nodes))
    features |= count_features(case)
    targets = {name for node in case.program.writes for name in node.written}
    for name, info in trace(case.program, case.calls[-1]).items():
        # Shrinking can turn any value into an input.
        groups = ("layout", "written") if name in targets else ("layout",)
        features.update(f"{g}:{trait}" for g in groups for trait in layout_traits(info.layout))
        features.add(dtype_feature(info.dtype))
    return frozenset(features)


def size_features(elements: int) -> list[str]:
    return [name for name, least in _SIZES.items() if elements >= least]


def whole_case_features(case: Case) -> set[str]:
    """The features that belong to no one op or tensor."""
    features = input_features(case)
    return {
        name for name in features if name.startswith(("option:", "values:", "input:", "calls:"))
    }


def input_features(case: Case) -> set[str]:
    features = {name for name, test in _FLAGS.items() if test(case)}
    features.update(f"option:{switch}" for switch in case.options.switches)
    features.update(
        n for n, each in GRADIENT_LAYOUTS.items() if each == case.options.gradient_layout
    )
    for call in case.distinct_calls:
        features.update(_call_features(case, call))
    return features


def _call_features(case: Case, call: Call) -> Iterator[str]:
    program = case.program
    infos = trace(program, call)
    written, structural = written_inputs(program, infos), structural_inputs(case)
    yield from size_features(largest_value(infos))
    shared = len({view.storage for view in call.views}) < len(call.views)
    if shared:
        yield _SHARED
    # A draw is as an input.
    drawn = {infos[node.target].dtype for node in program.nodes if OPS[node.op].is_random}
    yield from map(dtype_feature, drawn - {"float32"})
    if len({infos[name].root for name in written}) > 1:
        yield _SEVERAL_WRITTEN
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
                yield _EXTREME


def _has_extremes(storage: Storage) -> bool:
    if storage.values.kind == "wide":
        return storage.dtype in FLOAT | COMPLEX
    if storage.values.kind != "literal" or storage.dtype not in FLOAT | INT:
        return storage.values.kind == "extreme" and storage.dtype != "bool"
    sizes = storage_contents(storage).double().abs()
    return not bool(((sizes < 2**15) & ((sizes > 2**-14) | (sizes == 0))).all())


def has_particular_data(case: Case) -> bool:
    """Whether shrinking has left other data than small whole numbers, which it tries first."""
    floats = {parameter.name for parameter in case.program.inputs if parameter.dtype in FLOAT}
    call, constrained = (
        case.calls[-1],
        constrained_inputs(case) - (floats - structural_inputs(case)),
    )
    pairs = zip(case.program.input_names, call.args, strict=True)
    views = (arg for name, arg in pairs if isinstance(arg, View) and name not in constrained)
    return not {call.storages[view.storage].values.kind for view in views} <= {"ramp", "whole"}
