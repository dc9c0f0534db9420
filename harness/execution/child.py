"""The process in which compilers run. It may die at any moment."""

import contextlib
import faulthandler
import gc
import os
import resource
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from fusecheck.backends.custom import import_user_module
from fusecheck.errors import UsageError
from fusecheck.execution.lifeline import die_with_parent

NOT_IN_COMPILER = -1
_current_call: Any = None


def entering(call: int) -> None:
    """Tell the parent which call to blame if this process dies."""
    _current_call.value = call


def serve(
    jobs: Connection,
    lifeline: Connection,
    current_call: Any,
    log: str,
    environment: dict[str, str],
    imports: tuple[str, ...],
    device: str,
) -> None:
    global _current_call
    _current_call = current_call
    die_with_parent(lifeline)
    _capture_output(log)
    os.environ.update(environment)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    # There is one child for each core already.
    torch.set_num_threads(1)
    for name in imports:
        import_user_module(name)
    if device != "cpu":
        torch.zeros(1, device=device).item()
    # Compilers allocate enough to set off full collections, which would walk all of torch.
    gc.freeze()
    gc.enable()
    jobs.send(None)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = jobs.recv()
            try:
                jobs.send(function(*arguments))
            except UsageError as error:
                jobs.send(error)


def _capture_output(log: str) -> None:
    handle = os.open(log, os.O_WRONLY | os.O_APPEND)
    # The parent has it open, so nothing is left on disk however the run ends.
    Path(log).unlink()
    for stream in (1, 2):
        os.dup2(handle, stream)
    faulthandler.enable(2)
