"""Input values that keep a program defined: a printed script has lost its real data."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from fusecheck.ir.case import Call, Node, Program, Values, View
from fusecheck.ir.dtypes import INT
from fusecheck.ops import OPS
from fusecheck.readers.nvfuser.builder import Tensor

_MAX_PATTERN = 2**20


def defined_call(program: Program, call: Call, tensors: Mapping[str, Tensor]) -> Call:
    """`call` with indices in range and unique in a scatter, and valid divisors and shifts."""
    producers = {name: node for node in program.nodes for name in node.results}
    pairs = zip(program.inputs, call.args, strict=True)
    storage_of = {p.name: arg.storage for p, arg in pairs if isinstance(arg, View)}
    values = [storage.values for storage in call.storages]
    index_storages: set[int] = set()

    def sources(name: str) -> Iterator[tuple[int, bool]]:
        """The integer storages that feed a value, and whether it holds their numbers unchanged."""
        pending, seen = [(name, True)], set()
        while pending:
            name, unchanged = entry = pending.pop()
            if entry in seen or name not in tensors or tensors[name].dtype not in INT:
                continue
            seen.add(entry)
            if name in storage_of:
                if values[storage_of[name]].kind != "literal":
                    yield storage_of[name], unchanged
            elif not OPS[(node := producers[name]).op].gives_indices:
                moves = OPS[node.op].moves or OPS[node.op].selects
                pending += [(read, unchanged and moves) for read in _data_operands(node)]

    scatters_last = sorted(program.nodes, key=lambda node: OPS[node.op].distinct_indices)
    for node in scatters_last:
        op = OPS[node.op]
        if op.indices:
            index, dim = str(node.args[1]), node.keywords.get("dim", 0)
            size = max(tensors[str(node.args[0])].shape[dim], 1)
            for storage, unchanged in list(sources(index)):
                old = values[storage]
                if not unchanged:
                    values[storage] = _clipped(old, 0, size - 1)
                    continue
                count = min(size, old.high + 1) if storage in index_storages else size
                values[storage] = Values("whole", old.seed, 0, count - 1)
                index_storages.add(storage)
                if op.distinct_indices:
                    values[storage] = _unique_along(tensors[index], dim, count, old.seed)
        elif op.domain == "shift":
            width = 8 * tensors[node.target].meta.element_size()
            for storage, _ in list(sources(str(node.args[-1]))):
                values[storage] = _clipped(values[storage], 0, width - 1)
        elif op.domain == "nonzero" and tensors[node.target].dtype in INT:
            for storage, unchanged in list(sources(str(node.args[-1]))):
                if unchanged and values[storage].low <= 0 <= values[storage].high:
                    values[storage] = _clipped(values[storage], 1, max(values[storage].high, 1))
    storages = (replace(s, values=new) for s, new in zip(call.storages, values, strict=True))
    return replace(call, storages=tuple(storages))


def _data_operands(node: Node) -> list[str]:
    """The operands that give values: not indices, nor a tensor that only lends its shape."""
    skipped = OPS[node.op].shape_operands + OPS[node.op].indices
    return [a for i, a in enumerate(node.args) if isinstance(a, str) and i not in skipped]


def _clipped(values: Values, least: int, most: int) -> Values:
    low, high = (min(max(bound, least), most) for bound in (values.low, values.high))
    return replace(values, low=low, high=high)


def _unique_along(index: Tensor, dim: int, size: int, seed: int) -> Values:
    """Indices unique along `dim`. The period of `distinct` must not fall in with the stride."""
    length, stride = index.shape[dim], max(index.meta.stride(dim), 1)
    for period in range(size, max(length, 1) - 1, -1):
        if period // math.gcd(period, stride) >= length:
            return Values("distinct", seed, 0, period - 1)
    if stride * size > _MAX_PATTERN:
        return Values("distinct", seed, 0, size - 1)
    pattern = ((place // stride + place % stride) % size for place in range(stride * size))
    return Values("literal", literal=tuple(pattern))
