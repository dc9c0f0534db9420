"""Plants one fault in a pass of Inductor's and one in a lowering, on import."""

import torch
from torch._inductor import lowering
from torch._inductor.fx_passes import post_grad

aten = torch.ops.aten
_reorder_for_locality = post_grad.reorder_for_locality


def _reorder_and_swap_operands(graph):
    _reorder_for_locality(graph)
    for node in graph.find_nodes(op="call_function", target=aten.sub.Tensor):
        node.args = node.args[::-1]


post_grad.reorder_for_locality = _reorder_and_swap_operands
lowering.lowerings[aten.cos.default] = lowering.lowerings[aten.sin.default]
