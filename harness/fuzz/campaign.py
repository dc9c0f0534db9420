"""One backend's campaign as the controller keeps it: who does what next."""

import atexit
import tempfile
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fusecheck.backends import driver_named
from fusecheck.change.aim import aim_of
from fusecheck.execution.batching import cost
from fusecheck.fuzz import budget, tasks
from fusecheck.fuzz.aiming import Aiming
from fusecheck.fuzz.budget import Schedule
from fusecheck.fuzz.corpus import Corpus
from fusecheck.fuzz.mix import Mix
from fusecheck.fuzz.programs import Programs
from fusecheck.fuzz.reach import ReachLog
from fusecheck.fuzz.shipped import read_shipped, shipped_path
from fusecheck.fuzz.tasks import Flush, Replay, Replayed, Saved, Task, Test
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Evidence
from fusecheck.report.text import counted
from fusecheck.settings import Settings
from fusecheck.store.database import Database
from fusecheck.store.defects import Stamp
from fusecheck.store.messages import Suspect
from fusecheck.store.store import Desk, Store

# Of the workers' time. A hang or two among many workers leaves the rest of a night its worth.
_TOLERATED_STALL = 0.25
# So many seeds without one program are no bad luck.
_BARREN_SEEDS = 30


@dataclass
class Seat:
    """One worker, and the workers that take its place if it is lost."""

    campaign: "Campaign"
    programs: Programs
    desk: Desk
    task: Task | None = None
    # The programs that it has drawn and not finished, and what its compiler has had since when.
    numbers: set[int] = field(default_factory=set)
    checking: Case | None = None
    checking_since: float = field(default_factory=time.monotonic)
    losses: int = 0


class Campaign:
    def __init__(
        self, settings: Settings, store: Store, schedule: Schedule, given: Sequence[Case]
    ) -> None:
        self.store, self.schedule = store, schedule
        self._settings, self._given, self._backend = settings, given, store.totals.backend
        history, aim = store.history, aim_of(settings, self._backend)
        self.corpus, self.aiming, self._is_warm = self._open_corpus(), None, False
        if self.corpus and aim.places:
            self.aiming = Aiming(aim, self.corpus, store.totals)
        store.totals.checks_change = settings.is_diff
        self.reach = ReachLog(store.totals.reach)
        self._is_pointed = settings.is_diff or bool(settings.focus)
        self.mix = Mix(budget.AIMED_AT_A_CHANGE if self._is_pointed else budget.AIMED)
        self._closeness: Mapping[str, float] = {}
        self._unsettled = {each.key: each for each in (history.backlog() if history else ())}
        self._backlog = deque(self._unsettled.values())
        self.tests: dict[int, Programs] = {}
        self.joined = self.left = 0
        self.spent, self._times = self.mix.spent, Counter[str]()
        self.stalled_seconds = 0.0

    def _open_corpus(self) -> Corpus | None:
        history, batch = self.store.history, driver_named(self._backend).batch
        if history:
            return Corpus(history.database, history.lane, history.stamp, batch)
        if not self._settings.is_guided:
            return None
        self._scratch = tempfile.TemporaryDirectory(prefix="fusecheck-")
        atexit.register(self._scratch.cleanup)
        return Corpus(Database(Path(self._scratch.name)), "", Stamp("now", ""), batch)

    def _schedule_corpus(self, corpus: Corpus, test: Test) -> None:
        settings = self._settings
        is_free = not (settings.is_narrowed or settings.options or settings.gradients is not None)
        wants_shipped = settings.is_guided and settings.starts_warm and is_free
        if is_first := wants_shipped and not (test.has_strategy or self._is_warm):
            self._is_warm = True
            corpus.add_shipped(read_shipped(shipped_path(self._backend, settings.device)))
        if is_first or not self.tests:
            self._closeness = self.aiming.closeness() if self.aiming else {}
            corpus.schedule(self._closeness)

    def seat(self, test: Test) -> Seat:
        if test.turn not in self.tests:
            if self.corpus:
                self._schedule_corpus(self.corpus, test)
            guidance = (self.corpus, self.aiming, self.mix)
            arguments = (self._settings, self._backend, test, self._given, *guidance)
            self.tests[test.turn] = Programs(*arguments)
        self.joined += 1
        return Seat(self, self.tests[test.turn], Desk(test.turn))

    def next_task(self, seat: Seat, has_waiting: bool) -> Task | None:
        schedule, programs, test = self.schedule, seat.programs, seat.programs.test
        schedule.start()
        # However long the start-up took, there is one program.
        has_time = schedule.is_within((test.turn + 1) / test.turns) or not programs.opened
        has_time = has_time and not self._is_all_blamed()
        task: Task | None = self._suspect(seat, finishing=False)
        if not task and has_time:
            task = self._unfinished() if schedule.is_within(budget.REPLAY) else None
            task = task or (self._replay() if self._is_replays_turn(programs) else None)
            task = task or (self._trial() if self._is_due(tasks.TRIALS, budget.TRIALS) else None)
            task = task or programs.next()
        if not task and has_waiting and (has_time or not programs.judged):
            task = Flush()
        task = task or self._suspect(seat, finishing=True)
        if not task and self._has_time_for_a_last_trial():
            task = self._trial()
        return task

    def _is_all_blamed(self) -> bool:
        """Then a check of the change has nothing more to learn."""
        settings, aimed = self._settings, self.store.totals.aimed
        is_change_alone = settings.is_diff and settings.fail_on == "regression"
        return is_change_alone and not self._given and {bool(a.cause) for a in aimed} == {True}

    def _is_due(self, work: str, share: float) -> bool:
        return self.spent.get(work, 0) < share * sum(self.spent.values())

    def _suspect(self, seat: Seat, finishing: bool) -> Suspect | None:
        queue = self.store.suspects.get(seat.desk.turn)
        if not queue:
            return None
        mean = self.spent.get(tasks.SHRINKING, 0) / max(self._times[tasks.SHRINKING], 1)
        is_pressing = budget.needs_the_rest(
            len(queue) / max(self.joined - self.left, 1), mean, self.schedule.until_cut_off()
        )
        # A failure that is left unshrunk is still reported, and one that is never met is not.
        is_pressing &= not (self.corpus and self.corpus.next_due)
        is_pressing |= queue[0].failed.is_regression
        share = budget.PRESSING_SHRINKS if is_pressing else budget.SHRINKING
        if not (finishing or not self._settings.seconds or self._is_due(tasks.SHRINKING, share)):
            return None
        self._times[tasks.SHRINKING] += 1
        # A small one is soon shrunk, and may then explain larger ones.
        smallest = min(queue, key=lambda s: (not s.failed.is_regression, cost(s.failed.case)))
        queue.remove(suspect := smallest if self._settings.seconds else queue[0])
        return suspect

    def _is_replays_turn(self, programs: Programs) -> bool:
        if not self._settings.seconds:
            return bool(self._settings.history)
        if programs.has_given or (programs.test.has_strategy and not self._settings.history):
            return False
        drawing = sum(self.spent.get(source, 0) for source in self.mix.drawn)
        replaying = self.spent.get(tasks.SAVED, 0)
        has_leads = self._is_pointed and self.aiming and self.aiming.has_leads
        share = budget.REPLAY_FOR_A_CHANGE if has_leads else budget.REPLAY
        # What lies nearest to the aim waits for nothing.
        closeness = self._closeness.get(self.corpus.next_due, 0) if self.corpus else 0
        is_nearest = self._is_pointed and closeness >= 1 / budget.NEAREST
        is_due = is_nearest or replaying <= share * (replaying + drawing)
        return is_due and self.schedule.is_within(1)

    def _unfinished(self) -> Task | None:
        """The history's regressions and fixed defects, and the work that it was left with."""
        if issue := self.store.issues.next_untried(urgent=True):
            return issue
        while self._backlog:
            if (old := self._backlog.popleft()).case:
                return Replay((Saved(old.key, old.case, old.evidence),))
        return None

    def _replay(self) -> Replay | None:
        while self.corpus and self.corpus.next_due:
            if batch := self.corpus.next_batch():
                return Replay(batch)
        return None

    def _trial(self) -> Task | None:
        self._times[tasks.TRIALS] += 1
        # Known issues say nothing of a change.
        return None if self._settings.is_diff else self.store.issues.next_untried(urgent=False)

    def _has_time_for_a_last_trial(self) -> bool:
        least = self.spent.get(tasks.TRIALS, 0) < budget.LEAST_TRIAL_SECONDS * self.joined
        least = least or self._times[tasks.TRIALS] < budget.LEAST_TRIALS
        return least or self._is_due(tasks.TRIALS, budget.TRIALS)

    def note_replay(self, replayed: Replayed) -> None:
        if self.corpus:
            self.corpus.note_replay(replayed.keys, replayed.failed, replayed.passed)
        for key in self._unsettled.keys() & replayed.keys:
            # A pass on other hardware shows no fix. A failure is on record anew.
            if self.store.history and not (replayed.passed and self._unsettled[key].other_hardware):
                self.store.history.settle(self._unsettled.pop(key).key)

    def postpone(self, case: Case, seconds: float) -> None:
        """Leave a case that was cut off after `seconds` to the next run."""
        self.stalled_seconds += seconds * (seconds >= budget.STALL_SECONDS)
        if self.store.history:
            self.store.history.postpone(case, Evidence())

    def problems(self) -> list[str]:
        """What keeps the finished campaign from being a pass, and does not show in its totals."""
        name, problems = self._backend, [programs.problem() for programs in self.tests.values()]
        if self.stalled_seconds > _TOLERATED_STALL * self.joined * self.schedule.elapsed():
            problems.append(
                f"{name} spent much of the run on programs that had not finished at the time "
                "limit. They may hang: check their cases in the unfinished folder."
            )
        wants_gradients = self._settings.gradients and self._settings.vocabulary(name).autograd
        if wants_gradients and "gradients" not in self.store.totals.coverage.get("call", {}):
            problems.append(
                f"Gradients were asked for, but no program for {name} had any. Allow a float "
                "dtype and a differentiable op, or check more programs."
            )
        seeds = self.store.totals.coverage.get("seeds", {})
        is_barren = sum(seeds.values()) >= _BARREN_SEEDS and "gave a program" not in seeds
        if is_barren and not self._settings.is_narrowed:
            problems.append(
                f"None of {sum(seeds.values())} seeds gave a program for {name}, so fusecheck "
                "cannot trace on this torch. Upgrade fusecheck, or report this to it."
            )
        if regressions := sum(bool(each.evidence.since) for each in self._unsettled.values()):
            problems.append(
                f"It is not known whether {counted(regressions, 'unshrunk regression')} of {name} "
                "is fixed. Allow more time, on the hardware that showed it."
            )
        return list(filter(None, problems))

    def given_problem(self) -> str:
        checked = max((programs.given_checked for programs in self.tests.values()), default=0)
        missed = len(self._given) - checked
        return (
            f"{counted(missed, 'case')} of the corpus had no turn on {self._backend}. Allow more "
            "time; under pytest, a test must also call campaign_shard.run() with no strategy."
        ) * bool(missed)
