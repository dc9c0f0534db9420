"""Workers: forks that draw, steer and shrink, so that an eager kernel's crash costs one task."""

import contextlib
import os
import signal
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, Protocol, TypeVar

import torch

from fusecheck.errors import UsageError
from fusecheck.execution.lifeline import Fork

Reply = TypeVar("Reply")

_TICK_SECONDS = 0.25
# A worker that dies so often without finishing a task would do so for ever.
_RESTARTS = 4


class Message(Generic[Reply]):
    """What a worker tells the controller, which answers with a `Reply`."""


class Send(Protocol):
    def __call__(self, message: Message[Reply], /) -> Reply: ...


@dataclass(frozen=True)
class Lost(Message[int]):
    """Sent for a worker that has gone. The reply is how often in a row that has happened."""

    # None if it was stopped at the time limit.
    exit_code: int | None


@dataclass(frozen=True)
class Worker:
    main: Callable[[Send], None]
    # Where its messages go.
    send: Send


def supervise(workers: list[Worker], goes_on: Callable[[], bool]) -> None:
    """Run the workers until they return, or `goes_on` is false. None outlives this call."""
    running: dict[Fork, Worker] = {}

    def start(worker: Worker) -> None:
        running[Fork(lambda connection: _work(worker, connection))] = worker

    try:
        for worker in workers:
            start(worker)
        while running and goes_on():
            ready = wait([fork.connection for fork in running], _TICK_SECONDS)
            for fork in [fork for fork in running if fork.connection in ready]:
                try:
                    message = fork.connection.recv()
                except (EOFError, OSError):
                    worker, code = running.pop(fork), fork.stop(patience=5)
                    if code and worker.send(Lost(code)) <= _RESTARTS:
                        start(worker)
                    continue
                # If it has died meanwhile, the next round says so.
                with contextlib.suppress(ConnectionError):
                    fork.connection.send(answer(running[fork].send, message))
    finally:
        for fork in running:
            fork.stop()
    for worker in running.values():
        worker.send(Lost(None))


def answer(send: Send, message: Message[Any]) -> Any:
    """The reply to a message, or the exception that its sender should get."""
    try:
        return send(message)
    except UsageError as error:
        return error
    except Exception:
        return RuntimeError(f"in the controller:\n{traceback.format_exc()}")


def raising(reply: Any) -> Any:
    if isinstance(reply, Exception):
        raise reply
    return reply


def _work(worker: Worker, connection: Connection) -> None:
    def send(message: Message[Reply]) -> Reply:
        connection.send(message)
        return raising(connection.recv())  # type: ignore[no-any-return]

    # Eager's kernels and torch's modules write warnings, and all that matters is sent.
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    # There is one worker for each core, and idle OpenMP threads spin on the others' cores.
    torch.set_num_threads(1)
    worker.main(send)
