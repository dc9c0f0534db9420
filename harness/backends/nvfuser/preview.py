"""Segmenting a fusion without compiling it."""

import ctypes
import functools
import itertools
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import torch

from fusecheck.backends.base import Compiled, Preview, Script
from fusecheck.backends.nvfuser.dump import Dump, direct_dump
from fusecheck.backends.nvfuser.kernels import without_sizes
from fusecheck.eager.arguments import arguments_over, make_storages
from fusecheck.ir.case import Call, Case

# A case that stresses the kernel cache has over a hundred, mostly alike.
_CALLS = 4


def previewed(script: Script, case: Case) -> Preview:
    """The process is of no other use afterwards, since nvFuser keeps writing its dump."""
    dumps = list(_dumps(script, case))
    orders = [list(dump.segments().values()) for dump in dumps]
    signal = {f"segment:{a} before {b}" for order in orders for a, b in itertools.pairwise(order)}
    signal |= {f"parameter:{without_sizes(line)}" for dump in dumps for line in dump.parameters()}
    schedulers = [name for order in orders for name in order if name != "expr_eval"]
    facts = {f"scheduler:{name}" for name in schedulers}
    facts |= {f"pass:{name}" for dump in dumps for name in dump.rewriting_passes()}
    return Preview(frozenset(facts), frozenset(signal), len(schedulers))


def _dumps(script: Script, case: Case) -> Iterator[Dump]:
    """One for each call that needs new kernels."""
    from nvfuser_direct import FusionExecutorCache

    file, namespace = _dump_file(), Compiled(script, "cuda").namespace
    cache_of = functools.cache(lambda name: FusionExecutorCache(namespace[name].fusion))
    for call in case.distinct_calls[:_CALLS]:
        name = script.calls[case.calls.index(call)].partition(".")[0]
        _taken(file)
        # To answer this, nvFuser segments the fusion and chooses each segment's parameters.
        cache_of(name).is_compiled(_unfilled_arguments(case, call))
        if (dump := _taken(file)).segments():
            yield dump
    torch.cuda.empty_cache()


@functools.cache
def _dump_file() -> IO[str]:
    file = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
    direct_dump(file.fileno())
    return file


def _taken(file: IO[str]) -> Dump:
    ctypes.CDLL(None).fflush(None)
    file.seek(0)
    dump = Dump(file.read())
    file.truncate(0)
    return dump


def _unfilled_arguments(case: Case, call: Call) -> list[Any]:
    storages = make_storages(case.program, call, "meta")
    return arguments_over(
        call, [torch.empty_like(x, device="cuda") if x.is_meta else x for x in storages]
    )
