"""Run by each Python that a test starts. Collections take a quarter of torch's import and exit."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
