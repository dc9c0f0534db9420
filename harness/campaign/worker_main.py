"""A worker process of `fusecheck run`. It ties itself to its parent before it imports torch."""

import pickle
import warnings
from multiprocessing.connection import Connection
from typing import cast

from fusecheck.execution.fork_server import start_fork_server
from fusecheck.execution.lifeline import die_with_parent
from fusecheck.imports import lasting_imports


def work(
    settings: bytes, preload: list[str], number: int, requests: Connection, lifeline: Connection
) -> None:
    """`settings` are pickled, since opening them imports torch."""
    die_with_parent(lifeline)
    warnings.simplefilter("ignore")
    # First, so that it imports the compiler while this process imports torch.
    start_fork_server(preload)
    with lasting_imports():
        from fusecheck.campaign.ledger import Ledger
        from fusecheck.campaign.remote import RemoteLedger
        from fusecheck.campaign.shard import run_shard

    opened = pickle.loads(settings)
    ledger = cast(Ledger, RemoteLedger(requests.send_bytes, requests.recv_bytes))
    for backend in opened.backends:
        run_shard(opened, backend, ledger, number)
    requests.send_bytes(b"")
