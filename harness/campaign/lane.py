"""One backend's part of a run, as the controller keeps it."""

from collections.abc import Callable, Iterable

from fusecheck.backends import driver_named
from fusecheck.campaign.budget import Schedule
from fusecheck.campaign.findings import Findings
from fusecheck.campaign.settings import Settings
from fusecheck.campaign.standing_issues import StandingIssues
from fusecheck.campaign.work_queue import WorkQueue
from fusecheck.execution.deadline import Deadline
from fusecheck.history.lane_history import LaneHistory
from fusecheck.ir.finding import Lane
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Verdict
from fusecheck.ops import OPS
from fusecheck.report.folder import RunFolder
from fusecheck.report.text import counted
from fusecheck.triage.baseline import probe_baseline
from fusecheck.triage.known import KnownIssue

# Of the workers' time. A hang or two among many workers leaves the rest of a night its worth.
_TOLERATED_STALL = 0.25


class LaneState:
    """The totals, issues, findings and history of one backend."""

    def __init__(
        self,
        settings: Settings,
        backend: str,
        known: Iterable[KnownIssue],
        schedule: Schedule,
        started: str,
        folder: Callable[[], RunFolder],
    ) -> None:
        """Opens the history and tries the baseline. Raises UsageError."""
        self.schedule = schedule
        self._wants_gradients = settings.gradients and settings.vocabulary(backend).autograd
        environment, build = settings.environment(backend), driver_named(backend).build()
        self.totals = Lane(backend, settings.device, environment=environment, build=build)
        if not settings.file:
            vocabulary = settings.vocabulary(backend)
            ops = (f"op:{name}" for name in OPS if vocabulary.weight(name))
            driver = driver_named(backend)
            further = driver.long_tail_parts() if settings.slow and vocabulary.long_tail else ()
            self.totals.reachable = (*driver.parts, *ops, *further)
        self.history = (
            LaneHistory(settings.history, self.totals, started) if settings.history else None
        )
        if settings.baseline:
            deadline = Deadline(schedule.until_cut_off())
            self.totals.baseline = probe_baseline(
                settings.baseline, settings.target(backend), deadline
            )
        version = environment.get(backend, "")
        self.listed = [
            issue
            for issue in known
            if issue.entry.backend == backend and (issue.case or issue.entry.lists(version))
        ]
        self.issues = StandingIssues(
            self.listed, self.history.defects if self.history else None, settings.seed
        )
        self.findings = Findings(self.issues, self.history, folder)
        # Errors that shrinking has traced to a wrong shape or dtype earlier in the program.
        self.origins: dict[Signature, Signature] = {}
        # By the turn of the test whose strategy they are for.
        self.queues: dict[int, WorkQueue] = {}
        self.tests: dict[int, str] = {}
        # The workers that have joined, those that have left, and their time lost in hangs.
        self.workers = self.finished = 0
        self.stalled_seconds = 0.0

    def tally(self, verdict: Verdict, labels: Iterable[str], programs: int) -> None:
        totals = self.totals
        if verdict.status in ("passed", "failed"):
            totals.programs += programs
            totals.failed += verdict.status == "failed"
            totals.calls += verdict.calls
            totals.float_elements += verdict.float_elements
            totals.decided_elements += verdict.decided_elements
        else:
            names = {"out-of-memory": "out_of_memory", "fault": "faults"}
            name = names.get(verdict.status, verdict.status)
            setattr(totals, name, getattr(totals, name) + 1)
            reason = verdict.reason.partition("\n")[0][:100]
            labels = [] if verdict.status == "out-of-memory" else [f"{verdict.status}:{reason}"]
        self.count(labels)
        totals.seconds = round(self.schedule.elapsed(), 2)

    def count(self, labels: Iterable[str]) -> None:
        for group, _, name in (label.partition(":") for label in labels):
            counts = self.totals.coverage.setdefault(group, {})
            counts[name] = counts.get(name, 0) + 1

    def save_history(self) -> None:
        if self.history:
            found = (record.finding for record in self.findings.records.values())
            regressions = sum(finding.change == "regression" for finding in found)
            self.totals.nights = self.history.save(self.totals.programs, regressions)

    def test_problem(self, turn: int) -> str:
        """Why the test with this turn is no pass, whatever the others have checked."""
        queue, test = self.queues[turn], self.tests[turn]
        if queue.error:
            return f"The strategy of {test} {queue.error}"
        if test and not queue.checked:
            return f"Nothing was checked by {test}: its cases are unsupported, or time ran out."
        return ""

    def corpus_problem(self, size: int) -> str:
        missed = size - max((queue.settled_of_corpus for queue in self.queues.values()), default=0)
        return (
            f"{counted(missed, 'case')} of the corpus had no turn on {self.totals.backend}. Allow "
            "more time; under pytest, a test must also call campaign_shard.run() with no strategy."
        ) * bool(missed)

    def problems(self) -> list[str]:
        """What keeps the finished lane from being a pass, and does not show in its totals."""
        name, problems = self.totals.backend, []
        if self.stalled_seconds > _TOLERATED_STALL * self.workers * self.schedule.elapsed():
            problems.append(
                f"{name} spent much of the run on programs that had not finished at the time "
                "limit. They may hang: check their cases in the unfinished folder."
            )
        if self._wants_gradients and "gradients" not in self.totals.coverage.get("call", {}):
            problems.append(
                f"Gradients were asked for, but no program for {name} had any. Allow a float "
                "dtype and a differentiable op, or check more programs."
            )
        for signature, defect in self.issues.open_regressions.items():
            if signature.id not in self.findings.records:
                problems.append(
                    f"There was no time to see whether this regression is fixed: {defect.title}"
                )
        return problems
