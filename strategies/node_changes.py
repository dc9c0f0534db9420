"""Changes to one node: an attribute, a constant, the op, or how the call is spelled."""

import ast
import functools
import re
from dataclasses import replace
from typing import Any

from fusecheck.ir.case import Case, Node, make_node
from fusecheck.ops import OPS
from fusecheck.ops.arguments import Arguments, Field, parsed_arguments
from fusecheck.ops.callees import tensor_functions
from fusecheck.ops.generic import GETITEM, SETITEM, arguments_of, base_name, is_aten, with_arguments
from fusecheck.ops.source import expression_source
from fusecheck.rewrite.edits import with_node, with_program
from fusecheck.strategies.builder import DeadEnd
from fusecheck.strategies.parameters import (
    AXIS,
    Parameter,
    boundary_integer,
    boundary_number,
    drawn_value,
    overloads,
    signatures,
)
from fusecheck.strategies.parent import Parent

# Private functions trust their callers. The rest say where a tensor lives, or have no one answer.
_NO_SIBLING = re.compile(r"_.*|.*(bessel_[jy]|empty|sparse|mkldnn|cudnn|quant|linalg|as_strided).*")
# These are torch's own, or make a call asynchronous, or its result or gradient no ordinary tensor.
_NO_KEYWORD = ("implicit", "non_blocking", "pin_memory", "requires_grad", "sparse", "sparse_grad")
_SWEEP = 5


def _has_constant(node: Node) -> bool:
    return len(node.reads) < len(node.args)


def _with_another_constant(p: Parent, node: Node) -> Node:
    args: list[Any] = list(node.args)
    place = p.pick(i for i, arg in enumerate(args) if not isinstance(arg, str))
    args[place] = boundary_number(p.choose, p.subject(node)[1], args[place])
    return replace(node, args=tuple(args))


def constant(p: Parent) -> Case:
    position, node = p.node(_has_constant)
    return with_node(p.case, position, _with_another_constant(p, node))


def swept(p: Parent) -> Case:
    """An op runs again with other constants, since one compile can try several."""
    position, node = p.node(lambda node: _has_constant(node) and not node.written)
    others = dict.fromkeys(_with_another_constant(p, node) for _ in range(_SWEEP))
    names = p.case.program.fresh_names("v")
    twins = [replace(each, results=tuple(next(names) for _ in node.results)) for each in others]
    case = with_node(p.case, position, node, *twins)
    return with_program(case, outputs=(*case.program.outputs, *(each.target for each in twins)))


def attribute(p: Parent) -> Case:
    position, node = p.node(lambda node: node.attrs)
    op, (shape, _) = OPS[node.op], p.subject(node)
    if op.generic:
        return with_node(p.case, position, _with_another_argument(p, node))
    name, value = p.pick(node.keywords.items())
    match op.attribute_type(name):
        case "flag":
            value = not value
        case "choice":
            value = p.pick(op.choices[name])
        case "dtype":
            value = p.pick(sorted(p.vocabulary.dtypes & op.dtypes))
        case "float":
            value = p.pick((*op.floats[name], -value, 0.0, 1.0, 2 * value))
        case _:
            value = _other_integers(p, name, shape, value)
    if AXIS.fullmatch(name) or name in op.axis_attributes:
        # A record counts axes from the front.
        value = Arguments((value,), {}).mapped(lambda axis: axis % max(len(shape), 1)).positional[0]
    if name == "step" and "dim" in node.keywords and value != 1:
        if not p.vocabulary.allows("stepped_slice"):
            raise DeadEnd
        node = replace(node, op="stepped_slice") if node.op == "slice" else node
    return _refitted(p, position, node.with_attrs(**{name: value}))


def _other_integers(p: Parent, name: str, shape: tuple[int, ...], old: Any) -> Any:
    if not isinstance(old, list | tuple):
        return boundary_integer(p.choose, name, shape, old or 0)
    items, way = list(old), p.choose.weighted({"one": 4, "all": 1, "order": 1, "length": 1})
    place = p.pick(range(len(items)))
    new = _other_integers(p, name, shape, items[place] if type(items[place]) is int else 1)
    if way == "length":
        items[place : place + 1] = (
            [new, items[place]] if p.choose.chance(0.5) or len(items) < 2 else []
        )
    else:
        items = [new if way == "all" or i == place else item for i, item in enumerate(items)]
    return type(old)(p.choose.shuffled(old) if way == "order" else items)


def _refitted(p: Parent, position: int, node: Node) -> Case:
    """The case with this node. One that fills a window gets a source of the window's new shape."""
    op = OPS[OPS[node.op].functional or node.op]
    view = op.scatters_into or "slice" * ("window" in op.fields and not op.is_view)
    if not view:
        return with_node(p.case, position, node)
    names = p.case.program.fresh_names("v")
    view = "stepped_slice" if node.keywords.get("step", 1) != 1 else view
    window = make_node(next(names), view, node.args[0], **node.keywords)
    source = make_node(next(names), "neg", window.target)
    return with_node(
        p.case, position, window, source, replace(node, args=(node.args[0], source.target))
    )


def _signature(p: Parent, node: Node) -> tuple[Parameter, ...]:
    """One that the node's arguments fit."""
    positional, keywords = arguments_of(node)

    def fits(signature: tuple[Parameter, ...]) -> bool:
        names = [each.name for each in signature if not each.is_keyword]
        has_room = len(positional) <= len(names) and keywords.keys() - {"input"} <= {
            each.name for each in signature
        }
        pairs = zip(signature, positional, strict=False)
        return has_room and not any(
            isinstance(x, Field) and each.type in ("int", "float", "number") for each, x in pairs
        )

    return p.pick(filter(fits, signatures(node.op)))


def _with_another_argument(p: Parent, node: Node) -> Node:
    arguments, (shape, dtype) = arguments_of(node), p.subject(node)
    positional, keywords = list(arguments.positional), dict(arguments.keywords)
    if node.op in (GETITEM, SETITEM) or p.choose.chance(0.15):
        place, old = p.pick(
            (i, x) for i, x in enumerate(arguments.leaves) if type(x) in (int, type(None))
        )
        return with_arguments(
            node, arguments.with_leaf(place, boundary_integer(p.choose, "", shape, old or 0))
        )
    signature = _signature(p, node)
    holder: Any
    holder, key, parameter = p.pick(
        (holder, key, each)
        for i, each in enumerate(signature)
        for holder, key in [(positional, i) if i < len(positional) else (keywords, each.name)]
        if (holder is positional or key in keywords)
        and Field not in map(type, Arguments((holder[key],), {}).leaves)  # type: ignore[index]
    )
    old = holder[key]
    if type(old) is bool:
        holder[key] = not old
    elif type(old) is float or (type(old) is int and parameter.type in ("number", "Tensor")):
        holder[key] = boundary_number(
            p.choose, dtype if parameter.type != "float" else "float16", old
        )
    elif isinstance(old, int | list | tuple):
        holder[key] = _other_integers(p, parameter.name, shape, old)
    else:
        holder[key] = drawn_value(p.choose, parameter, shape, dtype, p.vocabulary.dtypes)
    return with_arguments(node, Arguments(tuple(positional), keywords))


def as_call(node: Node) -> Node:
    """A record's node as a generic one, with a function in place of an operator."""
    if OPS[node.op].generic:
        return node
    fields = iter(range(len(node.args)))
    args = tuple(f"{{{next(fields)}}}" if isinstance(arg, str) else arg for arg in node.args)
    picked: dict[str, Any] = {}
    match tree := ast.parse(expression_source(replace(node, args=args))).body[0]:
        case ast.Expr(ast.Attribute(ast.Call() as call, "values")):
            tree, picked = ast.Expr(call), {"picked": (0,)}
    match tree:
        case ast.Expr(ast.Call(ast.Attribute(ast.Set() as owner, word), given, keywords)):
            op, parts = f"Tensor.{word}", [owner, *given, *keywords]
        case ast.Expr(ast.Call(function, given, keywords)):
            op, parts = ast.unparse(function), [*given, *keywords]
        case ast.Expr(ast.BinOp(left, _, right) | ast.Compare(left, _, [right])):
            op, parts = f"torch.{OPS[node.op].spelling_of or node.op}", [left, right]
        case _:
            raise DeadEnd
    text = ", ".join(map(ast.unparse, parts)).replace("'", '"')
    if op not in tensor_functions() or OPS[node.op].updates:
        raise DeadEnd
    try:
        arguments = parsed_arguments(text)
    except ValueError:
        raise DeadEnd from None
    call_node = make_node(node.results, op, *node.reads, arguments=arguments.source(), **picked)
    return call_node.writing(node.written_positions)


def _call(p: Parent) -> tuple[int, Node]:
    position, node = p.node(
        lambda node: OPS[node.op].generic or "spellings" in p.vocabulary.features
    )
    return position, as_call(node)


def keyword(p: Parent) -> Case:
    """One more of the optional arguments, or one argument fewer."""
    position, node = _call(p)
    positional, keywords = arguments_of(node)
    if p.choose.chance(0.25):
        dropped = p.pick([*(k for k in keywords if k != "device"), *[""] * (len(positional) > 1)])
        rest = {name: value for name, value in keywords.items() if name != dropped}
        arguments = Arguments(positional if dropped else positional[:-1], rest)
    else:
        taken = {*keywords, *_NO_KEYWORD}
        absent = p.pick(e for e in _signature(p, node)[len(positional) :] if e.name not in taken)
        value = drawn_value(p.choose, absent, *p.subject(node), p.vocabulary.dtypes)
        arguments = Arguments(positional, {**keywords, absent.name: value})
    return with_node(p.case, position, with_arguments(node, arguments))


def spelling(p: Parent) -> Case:
    """The same call as a method or a function, with keywords, or with axes counted from the end."""
    position, node = _call(p)
    positional, keywords = arguments_of(node)
    signature, op = _signature(p, node), node.op
    if p.choose.chance(0.6):
        rank = max(len(p.subject(node)[0]), len(p.infos[node.target].shape))

        def negative(name: str, value: Any) -> Any:
            counted = Arguments((value,), {}).mapped(
                lambda x: x - rank if type(x) is int and x >= 0 else x
            )
            return counted.positional[0] if AXIS.fullmatch(name) else value

        positional = tuple(
            negative(each.name, x) for each, x in zip(signature, positional, strict=False)
        )
        keywords = {name: negative(name, value) for name, value in keywords.items()}
    if p.choose.chance(0.4):
        kept = p.choose.integer(1, max(len(positional), 1))
        named = {each.name: x for each, x in zip(signature[kept:], positional[kept:], strict=False)}
        positional, keywords = positional[:kept], {**named, **keywords}
    if p.choose.chance(0.5) and not is_aten(op):
        op = p.pick(name for name in _by_base_name()[base_name(op)])
    return with_node(p.case, position, with_arguments(node, Arguments(positional, keywords), op))


@functools.cache
def _by_base_name() -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name in (*tensor_functions(), GETITEM, SETITEM):
        names.setdefault(base_name(name), []).append(name)
    return names


@functools.cache
def _by_schema() -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name in tensor_functions():
        for overload in () if _NO_SIBLING.fullmatch(base_name(name)) else overloads(name):
            names.setdefault(_schema_text(overload), []).append(name)
    return names


def _schema_text(overload: Any) -> str:
    return re.sub(r"^[^(]*|=[^,)]*", "", str(overload._schema))


def sibling(p: Parent) -> Case:
    """Another op that takes the same operands and attributes."""
    position, node = p.node(lambda node: node.target not in p.constrained)
    old = OPS[node.op]
    if p.vocabulary.long_tail and (old.generic or p.choose.chance(0.2)):
        node = as_call(node)
        name = p.pick(_by_schema().get(_schema_text(p.pick(overloads(node.op))), ()))
        return with_node(p.case, position, replace(node, op=name))
    dtypes = {p.infos[name].dtype for name in node.reads if name in p.infos}
    name = p.pick(
        name
        for name, op in OPS.items()
        if (op.form, op.writes, op.attributes) == (old.form, old.writes, old.attributes)
        if op.domain in ("any", old.domain) and op.dtypes >= dtypes and p.vocabulary.weight(name)
    )
    return with_node(p.case, position, replace(node, op=name))
