"""The worker processes of `fusecheck run`. Under pytest, xdist provides them instead."""

import multiprocessing
import os
import pickle
from multiprocessing.connection import wait
from typing import cast

from fusecheck.campaign.interrupts import Interrupts
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.remote import LedgerServer
from fusecheck.campaign.settings import Settings
from fusecheck.campaign.worker_main import work
from fusecheck.execution.lifeline import ignoring_ctrl_c, kill_group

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
        arguments = (pickle.dumps(settings), settings.preload(), number)
        self._process = _CONTEXT.Process(
            target=work, args=(*arguments, their_requests, their_lifeline)
        )
        with ignoring_ctrl_c():
            self._process.start()
        their_requests.close()
        their_lifeline.close()

    def stop(self) -> None:
        kill_group(cast(int, self._process.pid))
        self._process.kill()
        self._process.join()


def run_workers(ledger: Ledger, count: int, interrupts: Interrupts) -> None:
    """Serve the ledger until `count` workers have done the campaign. None outlives this call."""
    # Workers run programs in eager, and ATen writes some warnings straight to the terminal.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    server, restarts = LedgerServer(ledger), _RESTARTS * count
    workers: list[_Worker] = []

    def start(number: int) -> None:
        # A process that has not been sent its start-up code would end in a traceback.
        interrupts.hold()
        workers.append(_Worker(ledger.settings, number))
        interrupts.release()

    try:
        for number in range(count):
            start(number)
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
                        start(worker.number)
                worker.stop()
                workers.remove(worker)
    finally:
        for worker in workers:
            worker.stop()
