"""Changes to who uses a value: more readers and writers, other operands, or a second program."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from fusecheck.eager.arguments import make_arguments
from fusecheck.eager.aten import tensors_of
from fusecheck.eager.execute import REFUSALS, op_function
from fusecheck.ir.case import (
    Call,
    Case,
    Input,
    Program,
    Storage,
    Values,
    View,
    make_node,
    unshared_call,
)
from fusecheck.ir.dtypes import FLOAT
from fusecheck.ir.layout import dense_layout
from fusecheck.ops import OPS
from fusecheck.ops.arguments import Arguments, Field
from fusecheck.ops.record import Op
from fusecheck.rewrite import edits
from fusecheck.rewrite.input_edits import retyped
from fusecheck.rewrite.prune import pruned
from fusecheck.rewrite.resize import resized_case
from fusecheck.strategies.builder import Builder, DeadEnd
from fusecheck.strategies.forms import add_op
from fusecheck.strategies.parameters import (
    boundary_number,
    drawn_value,
    overloads,
    schema_parameters,
)
from fusecheck.strategies.parent import Parent
from fusecheck.strategies.swarm import draw_swarm

# The views that have no record, since they give several tensors or only mean something to autograd.
_SPLITS = ("split", "split", "chunk", "unbind", "tensor_split")
_SPELLED_VIEWS = (*_SPLITS, "narrow", "movedim", "detach")
_MOST_PARTS = 8


def _grafted(
    host: Case, guest: Case, position: int, bound: Mapping[str, str]
) -> tuple[Case, tuple[str, ...]]:
    """The host with the guest's nodes before `position`, and the names of the guest's outputs.

    The guest reads the host's values for its `bound` inputs, and brings the other ones with it.
    """
    fresh = host.program.fresh_names("v")
    names = {name: next(fresh) for name in (*guest.program.input_names, *guest.program.results)}
    own, added = host.program, guest.program.renamed(names.__getitem__)
    added = added.with_uses_replaced({names[name]: value for name, value in bound.items()})

    def with_guest(call: Call) -> Call:
        given, count = guest.calls[0], len(call.storages)
        args = (View(a.storage + count, a.layout) if isinstance(a, View) else a for a in given.args)
        return Call((*call.args, *args), (*call.storages, *given.storages))

    nodes = (*own.nodes[:position], *added.nodes, *own.nodes[position:])
    program = Program((*own.inputs, *added.inputs), nodes, own.outputs)
    return replace(host, program=program, calls=tuple(map(with_guest, host.calls))), added.outputs


def _returning(case: Case, names: tuple[str, ...]) -> Case:
    return edits.with_program(case, outputs=(*case.program.outputs, *names))


def _free_value(p: Parent) -> str:
    return p.pick(name for name in p.infos if name not in p.constrained)


def _position_after(p: Parent, name: str) -> int:
    nodes = p.case.program.nodes
    defined = next((i + 1 for i, node in enumerate(nodes) if name in node.results), 0)
    return p.choose.integer(defined, len(nodes))


def _ops_on(p: Parent, name: str, *steps: Callable[[Op], bool]) -> Case:
    """A chain of drawn ops, one for each step, on an input x0 that is like that value."""
    info = p.infos[name]
    swarm = draw_swarm(p.choose, p.choose, p.vocabulary, slow=False)
    sizes = [size for size in info.shape if size > 1] or swarm.palette
    b = Builder(p.choose, replace(swarm, palette=sizes, dtypes=[info.dtype]), 3 * len(steps))
    b.max_elements = max(b.max_elements, info.layout.numel)
    x = b.given_input(info.layout, Storage(info.dtype, info.layout.extent, Values("whole")))
    for accept in steps:
        x = add_op(b, {n: p.vocabulary.weight(n) for n, op in OPS.items() if accept(op)}, x)
    program = Program(tuple(each for each, _ in b.inputs), tuple(b.nodes), (x.name,))
    if "x0" not in program.users():
        raise DeadEnd
    return Case(program, (unshared_call([argument for _, argument in b.inputs]),))


def _spelled_view(p: Parent, name: str, words: tuple[str, ...] = _SPELLED_VIEWS) -> Case:
    info, word = p.infos[name], p.pick(words * ("spellings" in p.vocabulary.features))
    op = f"{p.pick(('torch', 'Tensor'))}.{word}"
    signature = schema_parameters(p.pick(overloads(op)))[1:]
    wanted = (each for each in signature if not each.is_optional or p.choose.chance(0.7))
    values = [drawn_value(p.choose, each, info.shape, info.dtype, ()) for each in wanted]
    node = make_node("t", op, "x0", arguments=Arguments((Field(0), *values), {}).source())
    host = Input("x0", info.dtype)
    call = unshared_call([(info.layout, Storage(info.dtype, info.layout.extent, Values("whole")))])
    try:
        parts = op_function(node, "cpu")(*make_arguments(Program((host,), (), ()), call))
    except REFUSALS:
        raise DeadEnd from None
    if not 0 < (count := len(tensors_of(parts))) <= _MOST_PARTS:
        raise DeadEnd
    node = replace(node, results=tuple(f"t{i}" for i in range(count)))
    node = node.with_attrs(picked=(0,)) if count == 1 and isinstance(parts, tuple) else node
    return Case(Program((host,), (node,), node.results), (call,))


def _reading(p: Parent, name: str) -> Case:
    if "spellings" in p.vocabulary.features and p.choose.chance(0.2):
        return _spelled_view(p, name)
    family = p.choose.weighted({"view": 3, "pointwise": 3, "": 4})
    return _ops_on(p, name, lambda op: not op.writes and family in (op.family, ""))


def _regrouping(p: Parent, name: str) -> Case:
    """A value is split, each part may pass through the same op, and parts are joined again."""
    case, choose = _spelled_view(p, name, _SPLITS), p.choose
    parts = list(case.program.outputs)
    run = parts[choose.integer(0, len(parts) // 2) :][: choose.integer(2, _MOST_PARTS)]
    parts = choose.pick((parts, parts, run, choose.shuffled(parts), [*parts, parts[0]]))
    if len(parts) <= 4 and choose.chance(0.5):
        each = _reading(replace(p, case=case), parts[0])
        for i, part in enumerate(parts):
            end = len(case.program.nodes)
            case, (parts[i], *_) = _grafted(case, _reseeded(p, each), end, {"x0": part})
    rank = len(p.infos[name].shape)
    dim = choose.integer(-rank, rank)
    after, keywords = choose.pick((((dim,), {}), ((), {"dim": dim}), ((), {})))
    text = Arguments(([*map(Field, range(len(parts)))], *after), keywords).source()
    join = make_node("joined", choose.pick(("torch.cat", "torch.stack")), *parts, arguments=text)
    return edits.with_program(case, nodes=(*case.program.nodes, join), outputs=join.results)


def _reseeded(p: Parent, case: Case) -> Case:
    call = case.calls[0]
    storages = (replace(s, values=replace(s.values, seed=p.choose.seed())) for s in call.storages)
    return replace(case, calls=(replace(call, storages=tuple(storages)),))


def regrouped(p: Parent) -> Case:
    return (interposed if p.choose.chance(0.3) else reader)(p, _regrouping)


def reader(p: Parent, drawn: Callable[[Parent, str], Case] = _reading) -> Case:
    name = p.pick(p.infos)
    return _returning(*_grafted(p.case, drawn(p, name), _position_after(p, name), {"x0": name}))


def reduced(p: Parent) -> Case:
    """An output ends as a loss does, in a pointwise op and a reduction.

    A compiler chooses whether the backward pass keeps the value between them or computes it anew.
    """
    name = p.pick(n for n in p.case.program.outputs if n in p.infos and p.infos[n].dtype in FLOAT)
    guest = _ops_on(
        p,
        name,
        lambda op: op.family == "pointwise" and op.form == "unary" and not op.writes,
        lambda op: op.family == "reduction",
    )
    return _returning(*_grafted(p.case, guest, len(p.case.program.nodes), {"x0": name}))


def returned(p: Parent) -> Case:
    """A value is returned too, or is so no longer."""
    name, outputs = p.pick(p.infos), p.case.program.outputs
    if name in outputs and p.choose.chance(0.7):
        return edits.with_program(p.case, outputs=tuple(n for n in outputs if n != name))
    return _returning(p.case, (name,))


def written(p: Parent) -> Case:
    """A value is written in place, perhaps through a view, before or after those that read it."""
    name = _free_value(p)
    program, root = p.case.program, p.infos[name].root
    views = [
        OPS[n.op] for n in program.nodes if n.results and p.infos[n.target].root == root != n.target
    ]
    has_inverses = all(op.inverse and not op.broadcasts for op in views)
    if any(op.reads_bits for op in views) or not (
        has_inverses or "any-view-writes" in p.vocabulary.features
    ):
        raise DeadEnd
    through = [lambda op: op.is_view] * p.choose.chance(0.3)
    guest = _ops_on(p, name, *through, lambda op: op.writes)
    case, _ = _grafted(p.case, guest, _position_after(p, name), {"x0": name})
    return case if root in program.users() or root in program.outputs else _returning(case, (root,))


def interposed(p: Parent, drawn: Callable[[Parent, str], Case] = _reading) -> Case:
    """An operand passes through another op first, which is often a view."""
    position, node = p.node(lambda node: node.reads)
    place = p.pick(
        i for i, arg in enumerate(node.args) if arg in p.infos and arg not in p.constrained
    )
    name = str(node.args[place])
    guest = drawn(p, name)
    case, outputs = _grafted(p.case, guest, position, {"x0": name})
    node = replace(node, args=(*node.args[:place], p.pick(outputs), *node.args[place + 1 :]))
    return edits.with_node(case, position + len(guest.program.nodes), node)


def spelled_view(p: Parent) -> Case:
    return interposed(p, _spelled_view)


def operand(p: Parent) -> Case:
    """Two operands change places, or one becomes another value."""
    position, node = p.node(lambda node: node.reads)
    args, program = list(node.args), p.case.program
    free = [i for i, arg in enumerate(args) if arg not in p.constrained]
    first, second = p.pick(free), p.pick(free)
    if first != second:
        args[first], args[second] = args[second], args[first]
    else:
        later = {name for each in program.nodes[position:] for name in each.results}
        args[first] = p.pick(n for n in p.infos if n not in later and n not in p.constrained)
    return edits.with_node(p.case, position, replace(node, args=tuple(args)))


def folded(p: Parent) -> Case:
    """An input becomes a tensor that is known while compiling, so that other rules evaluate it."""
    program = p.case.program
    name = p.pick(e.name for e in program.inputs if e.name in p.infos.keys() - p.constrained)
    info, new = p.infos[name], next(program.fresh_names("v"))
    if info.shape and p.choose.chance(0.6):
        start, step = p.choose.pick((0, 0, 1, -3)), p.choose.pick((1, 1, 2, -1))
        stop = start + step * info.shape[-1]
        made = make_node(new, "arange", start=start, stop=stop, step=step, dtype=info.dtype)
    else:
        value = boundary_number(p.choose, info.dtype)
        made = make_node(new, "full", value, shape=info.shape, dtype=info.dtype)
    program = program.with_uses_replaced({name: new})
    return replace(p.case, program=replace(program, nodes=(made, *program.nodes)))


def lifted(p: Parent) -> Case:
    """A constant becomes an input, so that it is no longer known while compiling."""
    position, node = p.node(
        lambda node: len(node.reads) < len(node.args) and node.target not in p.constrained
    )
    place = p.pick(i for i, arg in enumerate(node.args) if not isinstance(arg, str))
    (shape, dtype), name = p.subject(node), edits.fresh_name(p.case.program)
    kept = shape[p.choose.integer(0, len(shape)) :]
    layout = dense_layout([size if p.choose.chance(0.5) else 1 for size in kept])
    storage = Storage(dtype, layout.extent, Values("whole", p.choose.seed(), 1, 4))
    node = replace(node, args=(*node.args[:place], name, *node.args[place + 1 :]))
    case = edits.with_node(p.case, position, node)
    case = edits.with_program(case, inputs=(*case.program.inputs, Input(name, dtype)))
    return replace(case, calls=(case.calls[0].with_tensor(layout, storage),))


def extended(p: Parent) -> Case:
    """A value passes through a few ops of one sort, whose formulas a compiler composes."""
    families = p.pick((("view", "movement"), ("view", "movement", "index"), ("pointwise",)))
    steps = [lambda op: op.family in families and not op.writes] * p.choose.integer(2, 4)
    change = interposed if p.choose.chance(0.5) else reader
    return change(p, lambda p, name: _ops_on(p, name, *steps))


def joined(p: Parent) -> Case:
    """Two values meet in one op, and so often in one kernel."""
    first = _free_value(p)
    second = p.pick(
        n for n, info in p.infos.items() if n != first and info.shape == p.infos[first].shape
    )
    node = make_node(edits.fresh_name(p.case.program), p.pick(("add", "mul", "sub")), first, second)
    case = edits.with_program(p.case, nodes=(*p.case.program.nodes, node))
    return _returning(case, node.results)


def in_place(p: Parent) -> Case:
    """A write becomes the op that returns what it stores, or the other way round."""
    twins = {op.functional: name for name, op in OPS.items() if op.writes}
    position, node = p.node(lambda n: OPS[n.op].writes or (n.op in twins and n.reads))
    if OPS[node.op].writes:
        name = edits.fresh_name(p.case.program)
        node = make_node(name, OPS[node.op].functional, *node.args, **node.keywords)
        return _returning(edits.with_node(p.case, position, node), node.results)
    if (target := node.args[0]) not in p.infos or target in p.constrained:
        raise DeadEnd
    write = make_node("", twins[node.op], *node.args, **node.keywords)
    case = edits.with_node(p.case, position, write)
    return replace(case, program=case.program.with_uses_replaced({node.target: target}))


def isolated(p: Parent) -> Case:
    """A few neighbouring ops stay, and read inputs in place of the others' results."""
    nodes = p.case.program.nodes
    roots = [{p.infos[n].root for n in (*e.reads, *e.results) if n in p.infos} for e in nodes]
    kept = {p.pick(range(len(nodes)))}
    for _ in range(min(p.choose.integer(0, 4), p.choose.integer(0, max(len(nodes) - 2, 0)))):
        touched = set().union(*(roots[i] for i in kept))
        kept.add(p.pick(i for i, own in enumerate(roots) if own & touched))
    others = set(range(len(nodes))) - kept
    return pruned(edits.excised(replace(p.case, calls=p.case.calls[:1]), others, keep_layouts=True))


def bypassed(p: Parent) -> Case:
    position, node = p.node(lambda node: node.reads and node.target not in p.constrained)
    return pruned(edits.bypassed(p.case, position, p.pick(node.reads)))


def twinned(p: Parent) -> Case:
    """The program runs twice, side by side, on inputs of which a few are shared."""
    shared = {name: name for name in p.case.program.input_names if p.choose.chance(0.3)}
    return _returning(*_grafted(p.case, _reseeded(p, p.case), len(p.case.program.nodes), shared))


def spliced(p: Parent) -> Case:
    """One program reads a value of the other."""
    if p.other is None:
        raise DeadEnd
    host, guest = (
        replace(p, case=replace(c, calls=c.calls[:1])) for c in p.choose.shuffled((p.case, p.other))
    )
    taken = p.pick(
        e.name
        for e in guest.case.program.inputs
        if e.kind == "tensor" and e.name not in guest.constrained
    )
    wanted = guest.infos[taken]
    name = p.choose.weighted(
        {
            n: 1 + 8 * (len(i.shape) == len(wanted.shape)) * (1 + (i.dtype == wanted.dtype))
            for n, i in host.infos.items()
            if n not in host.constrained
        }
        or {_free_value(host): 1}
    )
    given, case = host.infos[name], guest.case
    if given.shape != wanted.shape and p.choose.chance(0.7):
        sizes = {
            old: new
            for old, new in zip(wanted.shape[::-1], given.shape[::-1], strict=False)
            if old > 1
        }
        case = resized_case(case, lambda size: sizes.get(size, size))
    case = retyped(case, {wanted.dtype: given.dtype})
    case = _returning(*_grafted(host.case, case, _position_after(host, name), {taken: name}))
    return replace(case, options=p.case.options)
