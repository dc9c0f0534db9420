"""Regions: ops that run functions, which their nodes hold as bodies.

A region's first operands are its own, such as a predicate or what a loop carries. The rest are
captured: they are the last inputs of each of its bodies.
"""

from typing import Any

from fusecheck.ir.case import Node
from fusecheck.ir.dtypes import FLOAT, ORDERED
from fusecheck.ops.record import Family, Op

# What a custom op may ask of its operands' layouts. The first is torch's default.
STRIDE_TAGS = (
    "needs_exact_strides",
    "needs_fixed_stride_order",
    "needs_contiguous_strides",
    "flexible_layout",
)
# These may write an operand only under no_grad.
CONTROL_FLOW = frozenset({"cond", "while_loop", "scan"})
# Even in eager, these go through Dynamo.
TRACED_IN_EAGER = CONTROL_FLOW | {"flex_attention"}
# The ops whose source is Triton's too.
KERNEL_OPS = ("add", "sub", "mul", "neg")


def _region(name: str, *bodies: str, family: Family = "region", **more: Any) -> Op:
    source = "{all}" + more.pop("attributes", "")
    more.setdefault("dtypes", ORDERED)
    return Op(name, source, family, name, "", weight=0, bodies=bodies, **more)


OPS = (
    _region("cond", "then", "otherwise", nests=True),
    _region("while_loop", "unfinished", "turn", nests=True),
    _region("scan", "combine", nests=True, attributes="{carried}{scanned}{reverse}"),
    _region("checkpoint", "recomputed", nests=True),
    _region("no_grad", "block"),
    _region("autograd_function", "forward", "backward", dtypes=FLOAT),
    _region("flex_attention", "score_mod", "mask_mod", optional=1, dtypes=frozenset({"float32"})),
    _region("custom_op", "op", family="custom", attributes="{tag}", choices={"tag": STRIDE_TAGS}),
    _region(
        "triton_kernel", "kernel", family="custom", dtypes=frozenset({"float32"}), cuda_only=True
    ),
    # Its body takes the number `{0}.item() * scale + shift`. The compiler is told that this
    # lies from 0 to `most`, unless that is None.
    _region("item", "block", family="dynamic", attributes="{scale}{shift}{most}", sizing=(0,)),
)


def own_operands(node: Node) -> int:
    """How many of its operands are not captured."""
    match node.op:
        case "cond" | "item" | "triton_kernel":
            return 1
        case "while_loop":
            return len(node.results)
        case "scan":
            return int(node.keywords["carried"] + node.keywords["scanned"])
        case "autograd_function":
            # Those that its backward gives a gradient.
            return len(node.bodies[1].outputs)
    return 3 if node.op == "flex_attention" else 0


def signatures(node: Node) -> list[tuple[int, int]]:
    """For each body: how many inputs it has before the captured ones, and how many outputs."""
    own, results = own_operands(node), len(node.results)
    match node.op:
        case "cond":
            return [(0, results)] * 2
        case "while_loop":
            return [(own, 1), (own, results)]
        case "autograd_function":
            # The backward takes the results, their gradients and the operands.
            return [(own, results), (2 * results + own, own)]
        case "flex_attention":
            # The score, and the positions of its batch, head, query and key.
            return [(5, 1), (4, 1)]
        case "triton_kernel":
            # It stores its output in its first operand.
            return [(1, 1)]
    return [(own, results)]
