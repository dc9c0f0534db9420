"""The parameters of the fd.ops that can be read, under their present and former names."""

from collections.abc import Sequence
from typing import Any

from fusecheck.readers.nvfuser.pointwise import POINTWISE_ARITY
from fusecheck.readers.nvfuser.steps import DataType, Handle, Unreadable, handles_in

REQUIRED: Any = object()
REDUCTIONS = ("sum", "prod", "max", "min")
SCANS = ("cumsum", "cumprod", "cummax", "cummin")

Parameters = dict[str, Any]


def _takes(operands: str, **keywords: Any) -> tuple[Parameters, Parameters]:
    """Operands are printed by position and the rest by keyword, as nvFuser prints them."""
    names = operands.split()
    return {n.rstrip("?"): None if n.endswith("?") else REQUIRED for n in names}, keywords


SIGNATURES = {
    **{
        op: _takes(" ".join(f"arg{i + 1}" for i in range(arity)) if arity > 1 else "arg")
        for op, arity in POINTWISE_ARITY.items()
    },
    **dict.fromkeys(REDUCTIONS, _takes("arg", dims=None, keepdim=False, dtype=None)),
    **dict.fromkeys(("var", "var_mean"), _takes("arg", dims=REQUIRED, correction=1, keepdim=False)),
    **dict.fromkeys(SCANS, _takes("arg", dim=REQUIRED)),
    **dict.fromkeys(
        ("index_select", "gather", "take_along_axis", "select"), _takes("arg index", dim=REQUIRED)
    ),
    "clamp": _takes("arg min? max?"),
    "welford": _takes("arg", dims=REQUIRED),
    "cast": _takes("arg", dtype=REQUIRED),
    "triu": _takes("arg", diagonal=0),
    "matmul": _takes("arg1 arg2"),
    "linear": _takes("arg1 arg2", bias=None),
    "broadcast": _takes("arg", is_broadcast_dim=REQUIRED),
    "broadcast_in_dim": _takes("arg", shape=REQUIRED, broadcast_dims=REQUIRED),
    "expand": _takes("arg", shape=REQUIRED),
    "reshape": _takes("arg", new_shape=REQUIRED),
    "permute": _takes("arg", dims=REQUIRED),
    "squeeze": _takes("arg", dims=REQUIRED, squeeze_expanded=False),
    "slice": _takes(
        "arg",
        start_indices=REQUIRED,
        end_indices=REQUIRED,
        strides=None,
        manual_normalization=False,
    ),
    "stride_order": _takes("arg", stride_order=REQUIRED),
    "size": _takes("arg", dim=REQUIRED),
    "shape": _takes("arg"),
    "scatter": _takes("arg index src", dim=REQUIRED),
    "pad": _takes("arg pad_widths value?"),
    "cat": _takes("tensors", dim=0, manual_padding=False),
    "embedding_fwd": _takes(
        "input weight",
        padding_idx=None,
        max_norm=None,
        norm_type=None,
        scale_grad_by_freq=None,
        sparse=None,
    ),
    "iota": _takes("length start? step?", dtype=DataType.Int),
    "full": _takes("", shape=REQUIRED, fill_value=REQUIRED, dtype=REQUIRED),
    "topk": _takes("arg k", dim=-1, largest=True, sorted=False),
    "argsort": _takes("arg", dim=REQUIRED, descending=False, stable=False),
}

RESULT_COUNTS = {"var_mean": 2, "topk": 2, "welford": 3}

# A former keyword, and the present ones that it may stand for.
_FORMER_NAMES = {
    "axes": ("dims",),
    "axis": ("dim", "dims"),
    "dim": ("dims",),
    "keep_dim": ("keepdim",),
    "output_shape": ("shape",),
    "size": ("shape",),
    "arg": ("fill_value",),
    "arg1": ("arg",),
}
_FLAGS = frozenset(
    {"keepdim", "manual_normalization", "manual_padding", "squeeze_expanded"}
    | {"largest", "sorted", "descending", "stable"}
)


def bound(what: str, parameters: Parameters, args: Sequence[Any], kwargs: Parameters) -> Parameters:
    """Every parameter's argument or default, in order."""
    usage = f"Give it: {', '.join(parameters)}."
    if len(args) > len(parameters):
        raise Unreadable(f"{what} has too many arguments. {usage}")
    given = dict(zip(parameters, args, strict=False))
    for key, value in kwargs.items():
        name = next((n for n in (key, *_FORMER_NAMES.get(key, ())) if n in parameters), None)
        if name is None or name in given:
            raise Unreadable(f"{what} has an unknown or repeated argument {key!r}. {usage}")
        given[name] = value
    arguments = {name: plain(given.get(name, default)) for name, default in parameters.items()}
    for name, value in arguments.items():
        if value is REQUIRED:
            raise Unreadable(f"{what} lacks the argument {name!r}. {usage}")
        if name in _FLAGS:
            arguments[name] = bool(value)
    return arguments


def plain(value: Any) -> Any:
    """Only what can be printed as source. Sequences become lists."""
    if value is DataType.Null:
        return None
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if value is None or value is REQUIRED or isinstance(value, Handle | DataType):
        return value
    numbers: tuple[type, ...] = (bool, int, float, complex)
    for number in numbers:
        if isinstance(value, number):
            return number(value)
    raise Unreadable(
        f"a definition cannot take a {type(value).__name__}. "
        "Pass numbers, DataType members and the results of other fd calls."
    )


def result_rank(op: str, arguments: Parameters) -> int | None:
    """Scripts ask for `ndim` and `shape()` before any input is known."""
    ranks = [h.rank for h in handles_in(list(arguments.values())) if h.rank is not None]
    if op in ("size", "shape"):
        return None
    for key in ("shape", "new_shape", "is_broadcast_dim"):
        if key in arguments:
            return len(arguments[key])
    if op == "iota":
        return 1
    if not ranks:
        return None
    if "dims" in arguments and op != "permute":
        return ranks[0] - (0 if arguments.get("keepdim") else len(arguments["dims"] or ()))
    if op == "linear":
        return sum(ranks[:2]) - 2
    if op == "matmul":
        return max(ranks) - (1 in ranks)
    if op in ("select", "embedding_fwd"):
        return ranks[0] + (-1 if op == "select" else 1)
    return max(ranks)
