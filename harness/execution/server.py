"""A build's fork server, which imports the compiler once so that a new child starts at once.

It runs in the build's own Python, which need not have anything but torch and the compiler.
"""

import base64
import contextlib
import gc
import os
import pickle
import signal
import socket
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from pathlib import Path

from fusecheck.execution.child import Child

RESULT = "The job's result is "


def serve(address: str, preload: Iterable[Callable[[], object]]) -> None:
    """Give each client a child, for as long as the socket exists.

    A client first names further steps of preloading, so that those too are done once for all.
    """
    listener = socket.create_server(address, family=socket.AF_UNIX, backlog=1024)
    # A container may run as another user. The folder is private.
    Path(address).chmod(0o666)
    listener.settimeout(1)
    _preload(preload)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    done: set[bytes] = set()
    while Path(address).exists():
        with (
            contextlib.suppress(TimeoutError, EOFError, ConnectionError),
            Connection(listener.accept()[0].detach()) as client,
        ):
            if steps := [step for step in client.recv() if step not in done]:
                done.update(steps)
                gc.unfreeze()
                _preload(map(pickle.loads, steps))
            if not os.fork():
                try:
                    listener.close()
                    _keep_child(client)
                finally:
                    os._exit(0)


def _keep_child(client: Connection) -> None:
    """Relay jobs until the client hangs up. The child dies with this process."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    job, timeout = client.recv()
    child = Child()
    while True:
        client.send_bytes(child.run(job, timeout, client))
        job, timeout = client.recv()


def run_once(preload: Iterable[Callable[[], object]], jobs: list[tuple[bytes, float]]) -> None:
    """Print the jobs' results, for a command that passes on nothing but a script and its output."""
    _preload(preload)
    child = Child()
    for job, timeout in jobs:
        print(RESULT + base64.b64encode(child.run(job, timeout)).decode(), flush=True)
    os._exit(0)


def _preload(steps: Iterable[Callable[[], object]]) -> None:
    gc.disable()
    for step in steps:
        # A child will fail in the same way, and can say why.
        with contextlib.suppress(Exception):
            step()
    # Or each child's collections would walk, and so copy, all of torch.
    gc.freeze()
