"""In-place ops, each derived from the op that returns what it stores."""

from dataclasses import replace

from fusecheck.ops import movement, pointwise
from fusecheck.ops.record import Op

_FUNCTIONAL = {op.name: op for op in (*pointwise.OPS, *movement.OPS)}


def _write(name: str, source: str, functional: str, weight: float = 1) -> Op:
    return replace(
        _FUNCTIONAL[functional], name=name, source=source, functional=functional, weight=weight
    )


def _method(functional: str, weight: float = 1) -> Op:
    operands = ", ".join(f"{{{i}}}" for i in range(1, _FUNCTIONAL[functional].arity or 0))
    return _write(f"{functional}_", f"{{0}}.{functional}_({operands})", functional, weight)


OPS = (
    _method("copy", 14),
    _method("add", 4),
    _method("mul", 2),
    *(_method(name) for name in ("sub", "neg", "masked_fill")),
    *(_method(name, 0.4) for name in ("div", "relu", "clamp", "sin", "tanh", "addcmul", "lerp")),
    _write("fill_", "{0}.fill_({1})", "full_like", 2),
    _write("assign_slice", "{0}[{window}] = {1}", "slice_assigned", 4),
    _write("assign_index", "{0}[{1}] = {2}", "index_put", 0.7),
    _write("index_put_", "{0}.index_put_(({1},), {2})", "index_put", 0.7),
    _write("index_copy_", "{0}.index_copy_({dim}, {1}, {2})", "index_copy"),
    _write("scatter_", "{0}.scatter_({dim}, {1}, {2})", "scatter"),
)
