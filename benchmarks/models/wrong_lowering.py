"""On import, makes Inductor's lowering of the op that WRONG_LOWERING names 2% too large."""

import os

import torch
from torch._inductor.lowering import lowerings

op = getattr(torch.ops.aten, os.environ["WRONG_LOWERING"]).default
right = lowerings[op]
lowerings[op] = lambda x: lowerings[torch.ops.aten.mul.Tensor](right(x), 1.02)
