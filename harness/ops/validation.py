"""What a case may hold. It becomes code, so that is only names and numbers, within limits."""

import json
import keyword
import math
import re
from collections.abc import Iterable

from fusecheck.errors import UsageError
from fusecheck.ir.case import Attribute, Call, Case, Input, Node, Program, Storage, View
from fusecheck.ir.dtypes import COMPLEX, FLOAT, FLOAT8, INT, ITEM_SIZES, integer_range
from fusecheck.ops import OPS, generic, regions
from fusecheck.ops.arguments import Field, parsed_arguments
from fusecheck.ops.callees import callee, tensor_functions

# Each limit is far beyond what the generator makes or a report needs.
MAX_NODES = 5000
MAX_CALLS = 1000
MAX_RANK = 12
MAX_THREADS = 64
MAX_REGION_DEPTH = 4
MAX_ELEMENTS = 2**32
MAX_CALL_BYTES = 32 * 2**30

_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
_RESERVED = frozenset({"torch", "device", "float", "complex", "f"})
# A name, or a setting of a user's script with its value.
_SWITCH = re.compile(r"[a-z][a-z0-9_-]{0,39}|[a-z][a-zA-Z0-9_.]{0,79}=[a-zA-Z0-9_,.-]{1,60}")


def require_case(case: object) -> None:
    if not isinstance(case, Case):
        raise UsageError(
            f"case must be a Case, as cases() and load_case() give, not {type(case).__name__}."
        )


def is_usable_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and name not in _RESERVED and not keyword.iskeyword(name)


def validate_case(case: Case) -> None:
    _validate_program(case.program)
    _require(1 <= len(case.calls) <= MAX_CALLS, f"a case needs 1 to {MAX_CALLS} calls")
    _require(1 <= case.options.threads <= MAX_THREADS, f"threads must be 1 to {MAX_THREADS}")
    for switch in case.options.switches:
        _require(bool(_SWITCH.fullmatch(switch)), f"{switch[:40]!r} is not the name of an option")
    for number, call in enumerate(case.calls):
        _validate_call(call, case.program.inputs, f"call {number}")
    for earlier in case.history:
        _require(not earlier.history, "a case in a history cannot have a history of its own")
        validate_case(earlier)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise UsageError(problem + ".")


def _require_dtype(dtype: object) -> None:
    _require(dtype in ITEM_SIZES, f"{str(dtype)[:40]!r} is not one of {', '.join(ITEM_SIZES)}")


def _validate_program(program: Program, depth: int = 0) -> None:
    size = len(program.all_nodes) + len(program.inputs) + len(program.outputs)
    _require(size <= MAX_NODES, f"a program may have at most {MAX_NODES} ops, inputs and outputs")
    defined: set[str] = set()

    def define(name: str) -> None:
        _require(
            is_usable_name(name) and name not in defined,
            f"{name[:40]!r} cannot name a value. Use a new lower-case name such as t1",
        )
        defined.add(name)

    for parameter in program.inputs:
        define(parameter.name)
        if depth:
            continue
        _require_dtype(parameter.dtype)
        _require(
            parameter.kind == "tensor" or not parameter.persistent, "only a tensor can persist"
        )
        is_float = parameter.kind != "number" and parameter.dtype in FLOAT | FLOAT8 | COMPLEX
        _require(is_float or not parameter.requires_grad, "only a float tensor can require grad")
    for node in program.nodes:
        (_validate_generic_node if generic.is_generic(node.op) else _validate_node)(node)
        _require_64_bits(node.args, node.op)
        _require(bool(OPS[node.op].bodies) or not node.bodies, f"{node.op} has no bodies")
        for body in node.bodies:
            _require(depth < MAX_REGION_DEPTH, f"regions may nest at most {MAX_REGION_DEPTH} deep")
            _validate_program(body.program, depth + 1)
        for name in node.reads:
            _require(
                name in defined, f"{node.op} reads {name[:40]!r}, which is not defined before it"
            )
        for name in node.results:
            define(name)
    for name in program.outputs:
        _require(name in defined, f"the output {name[:40]!r} is not defined")


def _validate_generic_node(node: Node) -> None:
    op, attrs, positions = node.op, node.keywords, range(len(node.args))
    # One that this torch lacks makes the case invalid, and still lets it open.
    is_allowed = generic.is_aten(op) or op in tensor_functions() or callee(op) is None
    _require(is_allowed, f"{op} is no function of tensors")
    _require(
        _fits(op, attrs.pop("arguments", None), len(node.args)),
        f"arguments of {op} must be constants and a field for each operand, as in {{0}}, dim=-1",
    )
    _require(
        attrs.keys() <= generic.OPTIONAL_ATTRIBUTES,
        f"{op} takes the attrs arguments and perhaps {sorted(generic.OPTIONAL_ATTRIBUTES)}",
    )
    for key, value in attrs.items():
        _require(isinstance(value, tuple), f"{key} of {op} must list numbers")
    _require(
        all(i in positions for i in (*attrs.get("indices", ()), *node.written_positions))
        and all(isinstance(node.args[i], str) for i in node.written_positions),
        f"indices and written_operand of {op} must be positions of its tensors",
    )
    picked = attrs.get("picked")
    _require(
        not picked or (generic.is_slice(picked) and len(picked) == len(node.results)),
        f"picked of {op} must give an evenly spaced position for each result",
    )
    _require(bool(node.results or node.written), f"{op} needs a result or a written_operand")
    _require(op != generic.SETITEM or not node.results, f"{op} has no result")


def _fits(op: str, text: object, count: int) -> bool:
    try:
        positional, keywords = arguments = parsed_arguments(text if isinstance(text, str) else "?")
    except ValueError:
        return False
    fields = {leaf.position for leaf in arguments.leaves if isinstance(leaf, Field)}
    if op.startswith("Tensor.") and not (positional and isinstance(positional[0], Field)):
        return False
    wanted = {generic.GETITEM: 2, generic.SETITEM: 3}.get(op)
    return fields == set(range(count)) and (
        not wanted or (len(positional), keywords) == (wanted, {})
    )


def _validate_node(node: Node) -> None:
    _require(node.op in OPS, f"unknown op {node.op[:40]!r}. If it is your own, pass --import")
    op = OPS[node.op]
    wanted = sorted(op.attributes)
    _require(sorted(key for key, _ in node.attrs) == wanted, f"{op.name} takes attrs {wanted}")
    for key, value in node.attrs:
        _validate_attribute(op.name, key, value)
    if op.bodies:
        _validate_region(node)
        return
    count = op.arity if op.arity is not None else max(len(node.args), 1)
    counts = f"{count - op.optional} to {count}" if op.optional else count
    _require(0 <= count - len(node.args) <= op.optional, f"{op.name} takes {counts} operands")
    if op.writes:
        _require(not node.results, f"{op.name} works in place, so its name must be empty")
    else:
        _require(len(node.results) == op.results, f"{op.name} needs {op.results} result name(s)")
    written = op.written_operand
    _require(
        node.written_operand == written, f"{op.name} has written_operand {json.dumps(written)}"
    )
    for position in node.written_positions:
        _require(isinstance(node.args[position], str), f"{op.name} needs a tensor to write to")


def _validate_region(node: Node) -> None:
    op, attrs, results = OPS[node.op], node.keywords, len(node.results)
    _require(
        0 <= len(op.bodies) - len(node.bodies) <= op.optional,
        f"{op.name} needs the bodies {', '.join(op.bodies)}",
    )
    captured = len(node.args) - regions.own_operands(node)
    _require(
        captured >= 0 and len(node.reads) == len(node.args),
        f"{op.name} has too few operands, or one that is a constant",
    )
    _require(
        all(position in range(len(node.args)) for position in node.written_positions),
        f"written_operand of {op.name} must be positions of its operands",
    )
    has_results = {
        "scan": 0 < attrs.get("carried", 0) <= results and attrs.get("scanned", 0) > 0,
        "flex_attention": results == 1,
        "triton_kernel": not results and node.written_positions == (0,),
        **dict.fromkeys(("custom_op", "no_grad", "item"), bool(results or node.written)),
    }
    _require(has_results.get(op.name, results > 0), f"{op.name} has the wrong number of results")
    for name, body, (own, outputs) in zip(
        op.bodies, node.bodies, regions.signatures(node), strict=False
    ):
        _require(
            (len(body.inputs), len(body.outputs)) == (own + captured, outputs),
            f"the body {name} of {op.name} needs {own + captured} inputs and {outputs} outputs",
        )


def _validate_attribute(op: str, key: str, value: Attribute) -> None:
    kind = OPS[op].attribute_type(key)
    if kind == "dtype":
        _require_dtype(value)
    elif kind == "integers":
        _require(
            isinstance(value, tuple)
            and len(value) <= 2 * MAX_RANK
            and all(abs(item) <= MAX_ELEMENTS for item in value),
            f"{key} of {op} must list at most {2 * MAX_RANK} numbers, none over {MAX_ELEMENTS}",
        )
    elif kind == "axis":
        _require(value in range(MAX_RANK), f"{key} of {op} must be from 0 to {MAX_RANK - 1}")
    elif kind == "flag":
        _require(isinstance(value, bool), f"{key} of {op} must be true or false")
    elif kind == "choice":
        words = OPS[op].choices[key]
        _require(value in words, f"{key} of {op} must be one of {', '.join(words)}")
    elif kind == "float":
        finite = isinstance(value, int | float) and abs(value) < 2**63
        _require(finite, f"{key} of {op} must be a number between -2**63 and 2**63")
    elif value is not None or kind != "optional integer":
        _require(
            isinstance(value, int) and abs(value) < 2**63, f"{key} of {op} must be a 64-bit integer"
        )


def _validate_call(call: Call, inputs: tuple[Input, ...], where: str) -> None:
    _require(len(call.args) == len(inputs), f"{where} needs {len(inputs)} args, one for each input")
    _require_64_bits(call.args, where)
    for storage in call.storages:
        _validate_storage(storage, where)
    total = sum(storage.length * ITEM_SIZES[storage.dtype] for storage in call.storages)
    _require(total <= MAX_CALL_BYTES, f"{where} is over the limit of {MAX_CALL_BYTES >> 30} GiB")
    for parameter, arg in zip(inputs, call.args, strict=True):
        what = f"{where}, input {parameter.name}"
        tensor = isinstance(arg, View)
        _require(tensor == (parameter.kind != "number"), f"{what} must be a {parameter.kind}")
        if isinstance(arg, View):
            _validate_view(arg, parameter, call.storages, what)


def _validate_storage(storage: Storage, where: str) -> None:
    _require_dtype(storage.dtype)
    values = storage.values
    _require(0 <= storage.length <= MAX_ELEMENTS, f"{where}: a length must be 0 to {MAX_ELEMENTS}")
    _require(0 <= values.seed < 2**63, f"{where}: a seed must be from 0 to 2**63 - 1")
    _require(-(2**62) < values.low <= values.high < 2**62, f"{where}: low must not exceed high")
    if values.kind == "distinct":
        _require(values.high - values.low < 2**28, f"{where}: at most 2**28 distinct values")
    if values.kind == "literal":
        _require(bool(values.literal) or not storage.length, f"{where}: the literal list is empty")
        _validate_literal(storage, where)


def _validate_literal(storage: Storage, where: str) -> None:
    literal, dtype = storage.values.literal, storage.dtype
    _require_64_bits(literal, where)
    if dtype in COMPLEX:
        _require(
            len(literal) % 2 == 0,
            f"{where}: a {dtype} literal needs a real and an imaginary part for each element",
        )
    elif dtype in INT:
        least, most = integer_range(dtype)[0], integer_range(dtype)[-1]
        _require(
            all(least <= number <= most and number % 1 == 0 for number in literal),
            f"{where}: {dtype} literals must be whole numbers from {least} to {most}",
        )


def _require_64_bits(items: Iterable[object], where: str) -> None:
    _require(
        all(-(2**63) <= item < 2**63 for item in items if type(item) is int),
        f"{where}: a whole number must fit in int64. Write a larger one as a float",
    )


def _validate_view(view: View, parameter: Input, storages: tuple[Storage, ...], what: str) -> None:
    layout = view.layout
    _require(0 <= view.storage < len(storages), f"{what} names a storage that does not exist")
    _require(
        storages[view.storage].dtype == parameter.dtype, f"{what} and its storage differ in dtype"
    )
    _require(
        len(layout.sizes) == len(layout.strides) <= MAX_RANK,
        f"{what} needs one stride for each size, and at most {MAX_RANK} of each",
    )
    numbers = (*layout.sizes, *layout.strides, layout.offset, math.prod(layout.sizes))
    _require(
        all(0 <= number <= MAX_ELEMENTS for number in numbers),
        f"{what}: sizes, strides, offset and element count must be from 0 to {MAX_ELEMENTS}",
    )
    _require(layout.extent <= storages[view.storage].length, f"{what} runs past its storage's end")
