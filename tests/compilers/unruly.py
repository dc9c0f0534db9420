"""Compilers that crash, hang, race or remember. Most need a child process to be survived."""

import ctypes
import inspect
import itertools
import os
import subprocess
import time
from pathlib import Path

import torch
from operator_modes import replacing
from planted import FAULTS

from fusecheck import Backend, Unsupported


def _when(text, act):
    def compiler(function):
        if text in inspect.getsource(function):
            act()
        return function

    return compiler


def _hang():
    # With a grandchild, as a C++ compiler would be, and holding the GIL.
    subprocess.Popen(["sleep", "600"])
    if marker := os.environ.get("UNRULY_HANG_MARKER"):
        Path(marker).touch()
    ctypes.PyDLL(None).sleep(600)


def die(*_):
    os.abort()


def _raise(message):
    raise RuntimeError(message)


segfault = _when("torch.cat", lambda: ctypes.string_at(0))
abort = _when("torch.cat", os.abort)
hang = _when("torch.cat", _hang)
sticky = _when("torch.cat", lambda: _raise("CUDA error: an illegal memory access was encountered"))
hungry = _when("torch.cat", lambda: _raise("CUDA out of memory. Tried to allocate 9 GiB"))


def declines(function):
    raise Unsupported("nothing at all")


declines_pad = _when("pad", lambda: declines(None))


def lost_write(function):
    def compiled(*inputs):
        tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
        saved = [x.untyped_storage().clone() for x in tensors]
        outputs = tuple(output.clone() for output in function(*inputs))
        for x, storage in zip(tensors, saved, strict=True):
            x.untyped_storage().copy_(storage)
        return outputs

    return compiled


class LostWrite(Backend):
    promises_aliasing = False

    def compile(self, function):
        return lost_write(function)

    def version(self):
        return "1.2.3"


class Missing(Backend):
    def unavailable(self, device):
        return "Install the frobnicator."


def racy(function):
    """Every third call pads with zeros."""
    wrong, calls = FAULTS["pad_ignores_its_value"][0](function), itertools.count()
    return lambda *inputs: (function if next(calls) % 3 else wrong)(*inputs)


_seen = set()


def remembers(function):
    """Pads wrongly once this process has compiled a sum."""
    poisoned = "sum" in _seen
    _seen.update(["sum"] * (".sum(" in inspect.getsource(function)))
    return FAULTS["pad_ignores_its_value"][0](function) if poisoned else function


def once(function):
    """Pads wrongly until a file exists, which it makes at its first chance."""
    marker = Path("unruly-once")
    if "pad(" not in inspect.getsource(function) or marker.exists():
        return function
    marker.touch()
    return lambda *inputs: tuple(output + 1 for output in function(*inputs))


def slow_and_wrong(function):
    time.sleep(0.2)
    return FAULTS["cat_reverses_its_parts"][0](function)


def only_as_written(function):
    """Wrong for users' own functions, and right for the programs that fusecheck prints."""
    printed = function.__name__ == "f"
    return function if printed else FAULTS["pad_ignores_its_value"][0](function)


def crowded(function):
    """Pads wrongly only beside a sum, as a fault in fusing unrelated programs would."""
    beside = ".sum(" in inspect.getsource(function)
    return FAULTS["pad_ignores_its_value"][0](function) if beside else function


def stores_early(function):
    """Its outputs see the inputs as the program leaves them."""

    def compiled(*inputs):
        if len(inputs) > 3:
            raise RuntimeError("too many inputs")
        function(*inputs)
        return function(*(x.clone() for x in inputs))

    return compiled


@replacing
def stores_densely_and_pads_with_zeros(name, run, args):
    if name.endswith("_") and not args[0].is_contiguous():
        stored = run(args[0].clone(), *args[1:])
        args[0].as_strided(stored.shape, stored.contiguous().stride()).copy_(stored)
        return args[0]
    return run(*args[:2]) if name == "constant_pad_nd" else None


def slower_with_each_cat(function):
    cats = inspect.getsource(function).count("torch.cat")
    time.sleep(600 if cats > 1 else 1.5 * cats)
    return function


def crowded_and_wrong(function):
    return FAULTS["product_off_by_a_ten_thousandth"][0](crowded(function))


def raises(function):
    raise RuntimeError("no")


def flips_last(function):
    """A flip reads its operand only once every write is done."""

    def compiled(*inputs):
        flips = []

        @replacing
        def noting(name, run, args):
            if name == "flip":
                flips.append((run(*args), args))
                return flips[-1][0]
            return None

        outputs = noting(function)(*inputs)
        for result, args in flips:
            result.copy_(torch.flip(*args))
        return outputs

    return compiled


def meta_kernels_raise(function):
    """As Dynamo words it, for two ops."""
    for op in ("flip", "cumsum"):
        if op in inspect.getsource(function):
            reason = f"Explanation: Dynamo failed to run FX node with fake tensors: {op}(x)"
            _raise(f"when making fake tensor call\n{reason}: got RuntimeError('bad {op}')")
    return function


@replacing
def pad_and_every_stand_in(name, run, args):
    if name == "constant_pad_nd":
        return run(*args[:2])
    is_stand_in = name in ("neg", "add", "abs", "cumsum", "flip")
    return run(*args) + 1 if is_stand_in else None
