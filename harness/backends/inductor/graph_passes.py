"""A torch.compile backend that runs Inductor's graph passes, and then the graph with ATen.

It spares the C++ compiler or Triton, which take most of a small compile's time.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._inductor import compile_fx
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch._inductor.virtualized import V
from torch.fx import GraphModule


def graph_passes(graph: GraphModule, inputs: list[Any], options: Mapping[str, bool] = {}) -> Any:
    return compile_fx.compile_fx(graph, inputs, _post_grad_passes, dict(options))


def _post_grad_passes(graph: GraphModule, inputs: Any, is_inference: bool = False, **_: Any) -> Any:
    view_to_reshape(graph)
    with torch.no_grad():
        fake_mode = compile_fx.fake_tensor_prop(graph, inputs)
    with V.set_fake_mode(fake_mode):
        compile_fx._recursive_post_grad_passes(graph, is_inference=is_inference)
    return make_boxed_func(graph.forward)
