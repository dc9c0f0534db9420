"""Inductor's once-a-process work, done on import so that forked children skip it."""

import contextlib

import sympy
import torch
import torch._inductor.codegen.cpp
import torch._inductor.compile_fx
import torch._inductor.cpu_vec_isa
from torch._inductor.decomposition import fast_random_decomps

# It imports a large part of SymPy when first called.
sympy.simplify(sympy.Symbol("x") // 2 + 1)
with contextlib.suppress(Exception):
    torch._inductor.cpu_vec_isa.pick_vec_isa()
# Beside a GPU any compile starts CUDA, which a fork could then not use.
if not torch.cuda.is_available():
    torch.set_num_threads(1)
    # If this fails, the first real compile will fail the same way and say why.
    with contextlib.suppress(Exception), torch._functorch.config.patch(enable_autograd_cache=False):
        compiled = torch.compile(lambda x: (x @ x).sum(0), options={"fx_graph_cache": False})
        compiled(torch.ones(4, 4))
    torch.compiler.reset()
    # A user's module may yet register a decomposition.
    fast_random_decomps.cache_clear()
