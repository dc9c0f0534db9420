"""The parameters of the fd.ops that can be read, under their present and former names."""

import inspect
from collections.abc import Sequence
from typing import Any

from fusecheck.readers.nvfuser.movement import MOVEMENTS
from fusecheck.readers.nvfuser.pointwise import POINTWISE_ARITY, cast
from fusecheck.readers.nvfuser.reductions import COMBINATIONS
from fusecheck.readers.nvfuser.steps import DataType, Handle, Unreadable, handles_in

REQUIRED: Any = inspect.Parameter.empty
REDUCTIONS = ("sum", "prod", "max", "min")

Parameters = dict[str, Any]

# Each takes a builder, and then the parameters of the fd.ops function of that name.
TRANSLATORS = {**MOVEMENTS, **COMBINATIONS, "cast": cast}


def signature_of(op: str) -> tuple[Parameters, Parameters]:
    """The defaults of the operands, which nvFuser prints by position, and of the keywords."""
    if op == "clamp":
        return {"arg": REQUIRED, "min": None, "max": None}, {}
    if arity := POINTWISE_ARITY.get(op):
        return {f"arg{i + 1}" if arity > 1 else "arg": REQUIRED for i in range(arity)}, {}
    _, *parameters = inspect.signature(TRANSLATORS[op]).parameters.values()
    keywords = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    return {p.name: p.default for p in parameters if p.name not in keywords}, keywords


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
    return arguments


def plain(value: Any) -> Any:
    """`value` in a form that can be printed as source. Sequences become lists."""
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
    """The rank of an op's results, for scripts that ask for it before any input is known."""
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
