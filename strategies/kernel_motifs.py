"""Openings of programs, each in a shape for which GPU compilers keep a kernel of its own."""

from fusecheck.ir.dtypes import FLOAT, HALF
from fusecheck.ir.layout import dense_layout
from fusecheck.strategies.builder import Builder, DeadEnd, Value
from fusecheck.strategies.forms import add_op
from fusecheck.strategies.memory_layouts import SMALL_SIZES
from fusecheck.strategies.motifs import Motif, of_family
from fusecheck.strategies.operands import number

# No palette has it, so enlarging it leaves the case's other axes small.
_OWN_SIZE = 10


def _matrix_shape(b: Builder) -> tuple[int, int]:
    sizes = [size for size in b.swarm.palette if size]
    rows = b.choose.pick(sizes)
    return rows, b.choose.pick(sizes if rows < 64 else SMALL_SIZES)


def _matrix(b: Builder) -> Value:
    return b.new_input(_matrix_shape(b), b.dtype(FLOAT))


def _dense(b: Builder, shape: tuple[int, int], dtype: str, order: tuple[int, int]) -> Value:
    if ("contiguous" if order == (0, 1) else "permuted") not in b.swarm.vocabulary.layouts:
        raise DeadEnd
    return b.new_input(shape, dtype, layout=dense_layout(shape, order))


def crossed_layouts(b: Builder) -> None:
    """Two large tensors meet whose axes lie in different orders, which calls for a tiled kernel."""
    shape, dtype = (_OWN_SIZE, _OWN_SIZE), b.dtype(b.swarm.vocabulary.dtypes)
    pair = b.choose.shuffled(_dense(b, shape, dtype, order) for order in ((0, 1), (1, 0)))
    b.emit(b.choose.pick(("add", "mul")), *pair)
    b.sizes_to_enlarge = shape


def column_norm(b: Builder) -> None:
    """A normalisation over the outer axis, as batch norm has."""
    x = _matrix(b)
    if b.choose.chance(0.5):
        b.emit(b.choose.pick(("softmax", "log_softmax")), x, dim=0)
    else:
        b.emit("sub", x, b.emit("mean", x, dims=(0,), keepdim=True))


def norm_backward(b: Builder) -> None:
    """A norm's gradients for its input and its weight: sums over rows and columns of one tensor."""
    x = _matrix(b)
    scaled = b.emit("mul", x, b.new_input(x.shape, x.dtype))
    b.emit("sum", scaled, dims=(0,), keepdim=False)
    b.emit("sub", scaled, b.emit(b.choose.pick(("mean", "sum")), scaled, dims=(1,), keepdim=True))


def fused_scan(b: Builder) -> None:
    """A scan or sort between pointwise ops, which one block of threads can do whole."""
    x = b.emit(b.choose.pick(("neg", "abs", "relu")), _matrix(b))
    x = add_op(b, of_family(b, "scan"), x)
    b.emit("add", x, number(b, x.dtype))


def matmul_epilogue(b: Builder) -> None:
    """A product that tensor cores take, in a half type with aligned rows, and an op behind it."""
    dtype, op = b.dtype(HALF), b.choose.pick(("matmul", "linear"))
    rows, inner, columns = (8 * b.choose.integer(1, 8) for _ in range(3))
    shapes = (rows, inner), (inner, columns) if op == "matmul" else (columns, inner)
    pair = [_dense(b, shape, dtype, b.choose.weighted({(0, 1): 3, (1, 0): 1})) for shape in shapes]
    add_op(b, of_family(b, "pointwise"), b.emit(op, *pair))


KERNEL_MOTIFS: dict[Motif, float] = {
    crossed_layouts: 10,
    fused_scan: 15,
    column_norm: 4,
    norm_backward: 2,
    matmul_epilogue: 2,
}
