"""Importing torch without the garbage collector, which would take a quarter of the time."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def lasting_imports() -> Iterator[None]:
    """What exists at the end is never collected, so this is for the start of our own processes."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
