"""Inductor's once-a-process work for the CPU, done on import so that forked children skip it."""

import contextlib

import torch._inductor.codegen.cpp
import torch._inductor.compile_fx
import torch._inductor.cpu_vec_isa

# If this fails, the first real compile will fail the same way and say why.
with contextlib.suppress(Exception):
    torch._inductor.cpu_vec_isa.pick_vec_isa()
