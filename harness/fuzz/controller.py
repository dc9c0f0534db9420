"""The controller: it answers every worker's messages, one at a time."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fusecheck.backends import driver_named
from fusecheck.execution.workers import Lost, Message
from fusecheck.fuzz import tasks
from fusecheck.fuzz.budget import Schedule
from fusecheck.fuzz.campaign import Campaign, Seat
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Totals, Unfinished
from fusecheck.ir.verdict import Verdict
from fusecheck.ops import OPS
from fusecheck.store.messages import Judged
from fusecheck.store.run import Run
from fusecheck.store.verdict import doubts_of
from fusecheck.triage.issues import listed_issues

# Takes the number that a worker got on joining, and its message.
Connection = Callable[[int, Message[Any]], Any]


class Controller:
    def __init__(
        self, run: Run, targets: Sequence[Totals], given: Sequence[Case] = (), age: float = 0.0
    ) -> None:
        """`age` is how long the command has been running. Raises UsageError."""
        self.run, self._born, settings = run, time.monotonic(), run.settings
        self._campaigns: dict[str, Campaign] = {}
        self._seats: list[Seat] = []
        self._lock, self._is_open = threading.Lock(), True
        for position, totals in enumerate(targets):
            backend = totals.backend
            driver, vocabulary = driver_named(backend), settings.vocabulary(backend)
            further = driver.long_tail_parts() if settings.slow and vocabulary.long_tail else ()
            ops = (f"op:{name}" for name in OPS if vocabulary.weight(name))
            totals.reachable = (*driver.parts, *ops, *further)
            schedule = Schedule(settings.seconds, position, len(targets), self._born - age)
            listed = listed_issues(settings.known, backend, settings.device, totals.environment)
            store = run.open(totals, listed, schedule.elapsed)
            self._campaigns[backend] = Campaign(settings, store, schedule, given)

    def handle(self, worker: int, message: Message[Any]) -> Any:
        with self._lock:
            if not self._is_open:
                raise ConnectionError("the run has ended")
            if isinstance(message, tasks.Join):
                return self._join(message)
            if isinstance(message, tasks.Stop) and not message.only_strategy:
                # It may come before any worker could join.
                self.run.begin()
                self.run.error = self.run.error or message.error
                return None
            return self._answer(self._seats[worker], message)

    def _join(self, join: tasks.Join) -> tasks.Welcome:
        campaign = self._campaigns[join.backend]
        self.run.begin()
        self._seats.append(campaign.seat(join.test))
        seconds = campaign.schedule.until_cut_off()
        return tasks.Welcome(len(self._seats) - 1, seconds, campaign.store.totals.baseline)

    def _answer(self, seat: Seat, message: Message[Any]) -> Any:
        campaign, store = seat.campaign, seat.campaign.store
        match message:
            case tasks.NextTask(spent, has_waiting):
                for work, seconds in spent.items():
                    campaign.spent[work] = campaign.spent.get(work, 0) + seconds
                seat.losses *= seat.task is None
                seat.task = None if self.run.error else campaign.next_task(seat, has_waiting)
                seat.numbers.update([seat.task.number] if isinstance(seat.task, tasks.Draw) else [])
                self._tick()
                return seat.task
            case tasks.Drew(number, digest, labels, avoided):
                if not seat.programs.claim(number, digest):
                    seat.numbers.discard(number)
                    store.count(["drawn:and skipped as a repeat"] * bool(digest))
                    return False
                store.count([*labels, *(f"avoided:{issue.title}" for issue in avoided)])
                for issue in avoided:
                    store.findings.show(issue.signature.id)
                return True
            case tasks.Checking(case):
                seat.checking, seat.checking_since = case, time.monotonic()
            case tasks.Checked(numbers, judged):
                seat.numbers.difference_update(numbers)
                seat.programs.finish(numbers, judged)
                if store.totals.programs and store.totals.first_result_seconds is None:
                    store.totals.first_result_seconds = round(time.monotonic() - self._born, 2)
            case tasks.Replayed():
                campaign.note_replay(message)
            case tasks.Reached(reached, sources) if campaign.corpus:
                novel = frozenset(reached - campaign.corpus.holders.keys())
                first = campaign.reach.add(reached, campaign.schedule.elapsed())
                campaign.mix.credit(sources, len(first & novel))
                campaign.corpus.hits.update(reached)
                return novel
            case tasks.Lacking(promised) if campaign.corpus:
                return frozenset(promised - campaign.corpus.holders.keys())
            case tasks.Observable(names):
                campaign.reach.observable |= names
            case tasks.Keep(case, reached, kind, passed_alone) if campaign.corpus:
                campaign.corpus.admit(case, reached, kind, passed_alone)
            case tasks.Touched(places) if campaign.aiming:
                campaign.aiming.note_touch(places)
            case tasks.Differs() if campaign.aiming:
                campaign.aiming.note_difference(message)
            case tasks.Stop(error):
                seat.programs.error = error
            case Lost(exit_code):
                return self._lose(seat, exit_code)
            case tasks.Leave():
                return self._farewell(seat)
            case _:
                return store.handle(message, seat.desk)
        return None

    def _lose(self, seat: Seat, exit_code: int | None) -> int:
        """Settle what a worker had in hand. Its waiting failures go to the others."""
        campaign, store = seat.campaign, seat.campaign.store
        for number in seat.numbers:
            seat.programs.give_up(number)
        store.clear(seat.desk)
        if exit_code is None and seat.checking and not isinstance(seat.task, tasks.Replay):
            self._cut_off(campaign, seat.checking, time.monotonic() - seat.checking_since)
        elif exit_code == -signal.SIGKILL or (exit_code and (exit_code > 0 or seat.losses)):
            reason = f"a worker was lost with exit code {exit_code}, and its programs with it"
            store.handle(Judged(Verdict("fault", reason=reason), case=seat.checking), seat.desk)
        elif exit_code:
            # Some eager kernels trust their operands, which drawing or shrinking has rearranged.
            reason = "it crashed or hung in eager"
            store.handle(Judged(Verdict("invalid", reason=reason)), seat.desk)
        seat.numbers, seat.checking, seat.task = set(), None, None
        seat.losses += 1
        return seat.losses

    def _cut_off(self, campaign: Campaign, case: Case, seconds: float) -> None:
        backend, path = campaign.store.totals.backend, f"unfinished/{self.run.number('unfinished')}"
        reason = f"{backend}: cut off by the run's time limit after {seconds:.0f} s"
        self.run.folder.save_aside(path, case, reason)
        self.run.unfinished.append(Unfinished(backend, path, round(seconds, 1)))
        campaign.postpone(case, seconds)

    def lose_workers(self, workers: Iterable[int]) -> None:
        """For workers whose supervisor has gone."""
        for worker in workers:
            with contextlib.suppress(ConnectionError):
                self.handle(worker, Lost(-signal.SIGKILL))
                self.handle(worker, tasks.Leave())

    def _farewell(self, seat: Seat) -> tasks.Farewell:
        campaign, run = seat.campaign, self.run
        store, findings = campaign.store, campaign.store.findings
        campaign.left += 1
        is_last = campaign.left == campaign.joined
        peers = (other for other in self._seats if other.programs is seat.programs)
        met = set().union(*(other.desk.met for other in peers)) if is_last else seat.desk.met
        # Another worker may yet find that a waiting failure is a duplicate.
        own = set(map(findings.current, met)) - (set() if is_last else findings.waiting)
        found = tuple(record.finding for key, record in findings.records.items() if key in own)
        doubts = [run.error, "" if seat.programs.in_hand else seat.programs.problem()]
        if is_last:
            run.progress.close()
            doubts += [*doubts_of(store.totals, found, run.settings.fail_on), *run.doubts]
        return tasks.Farewell(found, tuple(filter(None, doubts)), str(run.folder.path))

    def _tick(self) -> None:
        """Show progress, and now and then save what a kill would lose."""
        for campaign in self._campaigns.values():
            if campaign.joined > campaign.left:
                store, left = campaign.store, campaign.schedule.seconds_left()
                waiting = store.findings.waiting
                settled = [r.finding for k, r in store.findings.records.items() if k not in waiting]
                budget = self.run.settings.programs
                self.run.progress.show(store.totals, settled, len(waiting), budget, left)
        self.run.tick()

    def tick(self) -> None:
        with self._lock:
            self._tick()

    def close(self) -> None:
        """Refuse further messages, and tell the run what only the campaigns know."""
        with self._lock:
            self._is_open = False
        for campaign in self._campaigns.values():
            campaign.reach.close(len(campaign.corpus.entries) if campaign.corpus else 0)
            for problem in (*campaign.problems(), campaign.given_problem()):
                self.run.say(problem, doubt=True)
