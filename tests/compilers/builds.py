"""One compiler in several builds. A build is the list of the faults that it has.

The variable FAULTS names them, or else the file FAULTS_FILE, which by default is ./faults.
"""

import itertools
import os
import random
import signal
import time
from pathlib import Path

import torch
from operator_modes import replacing
from planted import FAULTS as PLANTED

from fusecheck import Backend, Unsupported


@replacing
def pad_of_integers_is_one_off(name, run, args):
    """Needs the same op as pad_ignores_its_value, and shows where that does not."""
    if name == "constant_pad_nd" and not args[0].is_floating_point():
        result = run(*args)
        return result if result.dtype.itemsize == 1 else result + 1
    return None


@replacing
def neg_of_a_matrix_is_one_off(name, run, args):
    return run(*args) + 1 if name == "neg" and args[0].ndim > 1 else None


@replacing
def neg_is_one_off(name, run, args):
    return run(*args) + 1 if name == "neg" else None


def second_cast_is_one_off(function):
    def compiled(*inputs):
        casts = itertools.count()

        def replace(name, run, args):
            return run(*args) + next(casts) if name == "_to_copy" else None

        return replacing(replace)(function)(*inputs)

    return compiled


@replacing
def cast_is_one_off(name, run, args):
    return run(*args) + 1 if name == "_to_copy" else None


@replacing
def product_is_narrowed(name, run, args):
    return run(*args).int().long() if name == "mul" else None


@replacing
def product_is_one_off(name, run, args):
    return run(*args) + 1 if name == "mul" else None


def _in_some_compiles(fault, share):
    return lambda function: fault(function) if random.SystemRandom().random() < share else function


def _on(op, change):
    return replacing(lambda name, run, args: change(run(*args)) if name == op else None)


def declines(*_):
    raise Unsupported("no lowering")


def neg_is_wrong_in_every_other_compile(function):
    with Path("compiles").open("a") as tally:
        return function if (tally.tell() + tally.write(".")) % 2 == 0 else neg_is_one_off(function)


def _crash(_):
    is_first = not Path("crashed").exists()
    Path("crashed").touch()
    signal.raise_signal(signal.SIGABRT if is_first else signal.SIGSEGV)


def takes_its_time(function):
    time.sleep(1.5)
    return function


round_is_one_off = _on("round", lambda result: result + 1)
neg_is_sloppy = _on("neg", lambda result: result * 1.001)
neg_gives_zeros = _on("neg", lambda result: result * 0)
neg_is_declined = _on("neg", declines)
crashes_in_two_ways = _on("flip", _crash)
neg_hangs = _on("neg", lambda _: time.sleep(600))
neg_exhausts_memory = _on("neg", lambda _: torch.empty(2**50))
neg_is_wrong_in_some_compiles = _in_some_compiles(neg_is_one_off, 0.5)
flip_is_wrong_in_some_compiles = _in_some_compiles(_on("flip", torch.ones_like), 0.25)


def faults():
    text, file = os.environ.get("FAULTS"), Path(os.environ.get("FAULTS_FILE", "faults"))
    return (file.read_text() if text is None else text).replace(",", " ").split()


class Compiler(Backend):
    def compile(self, function):
        for name in faults():
            function = (PLANTED[name][0] if name in PLANTED else globals()[name])(function)
        return function

    def version(self):
        return f"{len(faults())}.0"
