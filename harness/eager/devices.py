"""The `device` argument of the public functions."""

import torch

from fusecheck.errors import UsageError


def device_name(device: object) -> str:
    """A device without an index: poisoning memory and waiting for kernels use the current GPU."""
    if not isinstance(device, str | torch.device) or str(device) not in ("cpu", "cuda"):
        raise UsageError(
            f'device must be "cpu" or "cuda", not {device!r}. '
            "Choose among GPUs with CUDA_VISIBLE_DEVICES."
        )
    return str(device)


def usable_device(device: object) -> str:
    name = device_name(device)
    if name == "cuda" and not torch.cuda.device_count():
        raise UsageError(
            'torch sees no GPU here. Use a CUDA build of torch and a GPU, or device="cpu".'
        )
    return name
