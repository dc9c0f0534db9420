"""The worker processes of `fusecheck run`. Under pytest, xdist provides them instead."""

import multiprocessing
import os
import warnings
from multiprocessing.connection import Connection, wait
from typing import cast

from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.remote import LedgerServer, RemoteLedger
from fusecheck.campaign.settings import Settings
from fusecheck.campaign.shard import run_shard
from fusecheck.execution.lifeline import die_with_parent, ignoring_ctrl_c, kill_group

_CONTEXT = multiprocessing.get_context("spawn")
# For each worker, as in xdist. One that dies while it starts would otherwise do so for ever.
_RESTARTS = 4
# Workers stop by themselves at the cut-off, unless they are busy with a huge case of their own.
_OVERDUE_SECONDS = 3.0
_TICK_SECONDS = 0.25


class _Worker:
    def __init__(self, settings: Settings, number: int) -> None:
        self.number = number
        self.requests, their_requests = _CONTEXT.Pipe()
        their_lifeline, self._lifeline = _CONTEXT.Pipe(duplex=False)
        arguments = (settings, number, their_requests, their_lifeline)
        self._process = _CONTEXT.Process(target=_work, args=arguments)
        with ignoring_ctrl_c():
            self._process.start()
        their_requests.close()
        their_lifeline.close()

    def stop(self) -> None:
        kill_group(cast(int, self._process.pid))
        self._process.kill()
        self._process.join()


def _work(settings: Settings, number: int, requests: Connection, lifeline: Connection) -> None:
    die_with_parent(lifeline)
    warnings.simplefilter("ignore")
    ledger = cast(Ledger, RemoteLedger(requests.send_bytes, requests.recv_bytes))
    for backend in settings.backends:
        run_shard(settings, backend, ledger, number)
    requests.send_bytes(b"")


def run_workers(ledger: Ledger, count: int) -> None:
    """Serve the ledger until `count` workers have done the campaign. None outlives this call."""
    # Workers run programs in eager, and ATen writes some warnings straight to the terminal.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    server, restarts = LedgerServer(ledger), _RESTARTS * count
    workers: list[_Worker] = []
    try:
        workers += (_Worker(ledger.settings, number) for number in range(count))
        while workers:
            if ledger.until_cut_off() < -_OVERDUE_SECONDS:
                ledger.warn("A worker did not stop at the time limit, and lost the case in hand.")
                break
            ledger.tick()
            ready = wait([worker.requests for worker in workers], _TICK_SECONDS)
            for worker in [worker for worker in workers if worker.requests in ready]:
                try:
                    if request := worker.requests.recv_bytes():
                        worker.requests.send_bytes(server.answer(request))
                        continue
                except (EOFError, OSError):
                    ledger.lose_worker()
                    if (restarts := restarts - 1) >= 0:
                        workers.append(_Worker(ledger.settings, worker.number))
                worker.stop()
                workers.remove(worker)
    finally:
        for worker in workers:
            worker.stop()
