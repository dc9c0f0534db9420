"""Once imported, eager's sigmoid of a vector at an offset ends as a misaligned kernel does."""

import torch

_sigmoid = torch.sigmoid


def _crashing(x):
    if x.storage_offset() % 2:
        raise RuntimeError("CUDA error: misaligned address")
    return _sigmoid(x)


def crashes_at_once(function):
    def compiled(*inputs):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    return compiled


torch.sigmoid = _crashing
