"""The process that imports the compilers once, and from which their children are forked."""

import multiprocessing.forkserver
import os
import secrets
from collections.abc import Iterable

from fusecheck.execution.lifeline import ignoring_ctrl_c

CONTEXT = multiprocessing.get_context("forkserver")
_ENVIRONMENT = {
    # The usual check initialises CUDA, after which a forked child cannot use it.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    # Beside the default of 1,000, this saves a tenth of Inductor's time in Python.
    "SYMPY_CACHE_SIZE": "50000",
    # Shared with the baseline, so that the order of a set cannot pass for a difference of builds.
    "PYTHONHASHSEED": str(secrets.randbits(32)),
}


def compiler_environment() -> dict[str, str]:
    """The variables that a compiler's process needs, unless the user has set them."""
    return {name: os.environ.get(name, value) for name, value in _ENVIRONMENT.items()}


def start_fork_server(preload: Iterable[str]) -> None:
    """Begin the slow imports now. Only the first call in a process has any effect."""
    os.environ.update(compiler_environment())
    ours = ["fusecheck.execution.no_collections", "fusecheck.execution.checker"]
    CONTEXT.set_forkserver_preload([*ours, *preload])
    with ignoring_ctrl_c():
        multiprocessing.forkserver.ensure_running()
