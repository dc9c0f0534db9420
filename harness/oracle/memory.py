"""Guard bands around inputs, and poison in memory that outputs may be given."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

# A multiple of every allocator's alignment, so that guarded storages align as fresh ones do.
GUARD_BYTES = 512
# Both are far from small whole numbers in every dtype, and neither is a NaN.
GUARD_BYTE = 0x6B
POISON_BYTE = 0x5A
_M_PERTURB = -6


def as_bytes(flat: Tensor) -> Tensor:
    return flat.view(torch.uint8) if flat.numel() else flat.new_empty(0, dtype=torch.uint8)


def changed_elements(now: Tensor, before: Tensor) -> Tensor:
    """Of two flat tensors, bit for bit."""
    bits = getattr(torch, f"int{8 * min(now.itemsize, 8)}")
    differs = now.view(bits) != before.view(bits)
    return differs if now.itemsize <= 8 else differs.view(-1, 2).any(1)


class GuardedStorage:
    """A copy of `contents` on `device`, with guard bands just outside its storage."""

    def __init__(self, contents: Tensor, device: str, guard: int = GUARD_BYTE) -> None:
        body, self._guard = as_bytes(contents), guard
        self._buffer = torch.nn.functional.pad(body, (GUARD_BYTES,) * 2, value=guard).to(device)
        inner = self._buffer.untyped_storage()[GUARD_BYTES : GUARD_BYTES + len(body)]
        # With .data, it has the version of a tensor that was never written.
        self.flat = torch.empty(0, dtype=contents.dtype, device=device).set_(inner).data

    def fetch(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The contents now, and which guard elements changed: those before, then those after."""
        now = self._buffer.to(device)
        guards = torch.cat([now[:GUARD_BYTES], now[-GUARD_BYTES:]]) != self._guard
        damaged = guards.view(-1, self.flat.element_size()).any(1)
        return now.view(self.flat.dtype)[len(damaged) // 2 : -len(damaged) // 2], damaged


@contextlib.contextmanager
def poisoned_memory(outputs: Sequence[Tensor], device: str) -> Iterator[None]:
    """An output that is never written must not inherit the right answer from freed memory."""
    # Twice over, since an intermediate of the same size may take the first block.
    blocks = [
        torch.full((output.nbytes,), POISON_BYTE, dtype=torch.uint8, device=device)
        for output in (*outputs, *outputs)
    ]
    del blocks
    set_option = _mallopt() if device == "cpu" else None
    if set_option:
        # glibc then fills each new allocation with the complement of this byte.
        set_option(_M_PERTURB, POISON_BYTE ^ 0xFF)
    try:
        yield
    finally:
        if set_option:
            set_option(_M_PERTURB, 0)


@functools.cache
def _mallopt() -> Callable[[int, int], int] | None:
    return getattr(ctypes.CDLL(None), "mallopt", None)
