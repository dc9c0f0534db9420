"""A case as format 1 stores it. The names and fields are fixed: files and finding ids hold them."""

from __future__ import annotations

from dataclasses import dataclass

from fusecheck.ir import case as ir

# The one switch that has a field of its own.
_STRIDE_ZERO = "ordinary-stride-0"


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    kind: ir.InputKind = "tensor"


@dataclass(frozen=True)
class Node:
    """An op with one result, or with an empty name if it writes its first operand."""

    name: str
    op: str
    args: tuple[ir.Operand, ...]
    attrs: tuple[tuple[str, ir.Attribute], ...] = ()


@dataclass(frozen=True)
class Program:
    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Options:
    symbolic_sizes: bool = False
    stride_zero_as_ordinary_axis: bool = False
    threads: int = 1
    enable: tuple[str, ...] = ()


@dataclass(frozen=True)
class Case:
    program: Program
    calls: tuple[ir.Call, ...]
    options: Options = Options()
    history: tuple[Case, ...] = ()


def holds(case: ir.Case) -> bool:
    """Whether format 1 can store the case. It has only plain ops, in a plain forward pass."""
    plain = all("." not in node.op and len(node.results) < 2 for node in case.program.nodes)
    options = case.options
    has_backward = options.double_backward or options.gradient_layout != "contiguous"
    is_training = case.program.has_gradients or has_backward or options.autocast
    return plain and not is_training and all(map(holds, case.history))


def stored(case: ir.Case) -> Case:
    program, options = case.program, case.options
    nodes = tuple(Node("".join(n.results), n.op, n.args, n.attrs) for n in program.nodes)
    enable = tuple(name for name in options.switches if name != _STRIDE_ZERO)
    return Case(
        Program(
            tuple(Input(p.name, p.dtype, p.kind) for p in program.inputs), nodes, program.outputs
        ),
        case.calls,
        Options(options.symbolic_sizes, enable != options.switches, options.threads, enable),
        tuple(map(stored, case.history)),
    )


def upgraded(case: Case) -> ir.Case:
    program, options = case.program, case.options
    nodes = tuple(
        ir.Node((n.name,) if n.name else (), n.op, n.args, n.attrs, None if n.name else 0)
        for n in program.nodes
    )
    switches = (_STRIDE_ZERO,) * options.stride_zero_as_ordinary_axis + options.enable
    return ir.Case(
        ir.Program(
            tuple(ir.Input(p.name, p.dtype, p.kind) for p in program.inputs), nodes, program.outputs
        ),
        case.calls,
        ir.Options(options.symbolic_sizes, options.threads, switches),
        tuple(map(upgraded, case.history)),
    )
