"""The store, driven through nights of hits, fixes, returns and lost workers."""

import shutil
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from fusecheck import load_case
from fusecheck.ir.finding import Finding, Totals
from fusecheck.ir.signature import Signature, provisional_signature
from fusecheck.ir.verdict import Evidence, FailedCase, Failure, Verdict
from fusecheck.report.folder import Record, finding_folders, finding_path
from fusecheck.report.progress import Progress
from fusecheck.settings import Settings
from fusecheck.store import messages as tell
from fusecheck.store.run import Run
from fusecheck.store.store import Desk

CASE = load_case(Path(__file__).parents[1] / "regressions/lone-copy/case.json")
DEFECTS = {name: Signature("a:b", "value", "", (f"op:{name}",)) for name in ("pad", "cat")}
WORKERS = st.integers(0, 1)


def record(signature, name, evidence):
    finding = Finding(
        *(signature.id, "a:b", "value", "new", 1, (), finding_path(signature.id), name, "cpu"),
        *(signature, Failure("value", "")),
        shrunk=not signature.is_provisional,
        change=evidence.change,
        since=evidence.since,
    )
    return Record(finding, CASE, "")


class Nights(RuleBasedStateMachine):
    """Plays the workers of a compiler whose `broken` defects change only between nights."""

    def __init__(self):
        super().__init__()
        self.folder, self.night = Path(tempfile.mkdtemp()), 0
        # What the history must know: open regressions, and defects whose case has passed.
        self.broken, self.regressed, self.fixed = set(DEFECTS), set(), set()
        self.begin()

    def teardown(self):
        shutil.rmtree(self.folder)

    def begin(self):
        self.night += 1
        places = {"out": self.folder / str(self.night), "history": self.folder / "history"}
        asked = Settings(("a:b",), "cpu", fail_on="regression", **places)
        self.run = Run(asked, Progress(lambda _: None))
        self.run._started = f"2030-01-01T00:00:{self.night:02}.000+00:00"
        self.store = self.run.open(Totals("a:b", "cpu", build=str(self.night)), (), lambda: 0)
        self.desks, self.held, self.hits, self.failures = [Desk(), Desk()], {}, 0, 0
        self.shown_regression = False
        self.send(tell.Judged(Verdict("passed"), programs=10_000))

    def send(self, message, worker=0):
        return self.store.handle(message, self.desks[worker])

    def standing(self, name, evidence):
        news = {issue.key: (issue, stands) for issue, stands in self.send(tell.News(0))}
        alike = (i for i, stands in news.values() if stands and i.signature == DEFECTS[name])
        return any(issue.explains(evidence) for issue in alike)

    @precondition(lambda self: self.broken)
    @rule(data=st.data(), worker=WORKERS, passed_on_baseline=st.booleans())
    def meet_a_failure(self, data, worker, passed_on_baseline):
        if worker in self.held:
            self.examine(worker)
        name = data.draw(st.sampled_from(sorted(self.broken)))
        evidence = (
            Evidence("regression", ("0",), weighed=True) if passed_on_baseline else Evidence()
        )
        self.failures += 1
        signature = provisional_signature("a:b", Failure("value", ""), str(self.failures))
        self.held[worker] = record(signature, name, evidence), evidence
        self.send(tell.Examining(self.held[worker][0]), worker)

    @rule(worker=WORKERS)
    def examine(self, worker):
        if worker not in self.held:
            return
        found, evidence = self.let_go(worker)
        if self.standing(found.finding.title, evidence):
            self.send(tell.Hit(DEFECTS[found.finding.title].id, 1, 0), worker)
        else:
            failed = FailedCase(CASE, (found.finding.failure,), 0, evidence)
            suspect = tell.Suspect(found.finding.id, failed, (), None, 0)
            self.send(tell.Filed(found, final=False, suspect=suspect), worker)
        self.send(tell.Examining(None), worker)

    @rule(worker=WORKERS)
    def lose_a_worker(self, worker):
        if worker in self.held:
            self.let_go(worker)
        self.store.clear(self.desks[worker])

    def let_go(self, worker):
        found, evidence = self.held.pop(worker)
        self.hits += 1
        self.shown_regression |= found.finding.is_regression
        return found, evidence

    @precondition(lambda self: self.store.suspects.get(0))
    @rule(worker=WORKERS)
    def shrink(self, worker):
        suspect = self.store.suspects[0].popleft()
        name = self.store.findings.records[suspect.identity].finding.title
        evidence = suspect.failed.evidence
        if self.standing(name, evidence):
            self.send(tell.Hit(DEFECTS[name].id, 1, 0, suspect.identity), worker)
        else:
            self.send(tell.Filed(record(DEFECTS[name], name, evidence), suspect.identity), worker)
            self.note_failure(name, evidence)

    def note_failure(self, name, evidence):
        if evidence.change == "regression":
            self.regressed.add(name)
        self.fixed.discard(name)

    def try_issues(self):
        while issue := self.store.issues.next_untried(urgent=False):
            name = issue.title
            if name not in self.broken:
                self.send(tell.Tried(issue, passed=True))
                self.regressed.discard(name)
                self.fixed.add(name)
                continue
            is_news = issue.signature.id not in self.store.findings.records
            self.send(tell.Tried(issue, record(issue.signature, name, issue.evidence)))
            assert (issue.evidence.change == "regression") >= (name in self.fixed)
            self.note_failure(name, issue.evidence)
            self.hits += is_news and name in self.regressed
            self.shown_regression |= name in self.regressed

    @rule(has_time=st.booleans(), broken=st.sets(st.sampled_from(sorted(DEFECTS))))
    def end_the_night(self, has_time, broken):
        for worker in list(self.held):
            self.lose_a_worker(worker)
        if has_time:
            self.try_issues()
        self.every_hit_is_counted_once_and_every_finding_is_on_disk()
        self.store.save("")
        status = self.run.summary(complete=True).verdict.status
        if self.shown_regression or (has_time and self.regressed):
            assert status == 1
        else:
            assert (status != 0) == bool(self.regressed)
        self.broken = broken
        self.begin()
        recalled = self.store.history.recalled()
        assert {each.defect.title for each in recalled if each.defect.since} == self.regressed
        assert {each.defect.title for each in recalled if each.defect.passing} == self.fixed

    @invariant()
    def every_hit_is_counted_once_and_every_finding_is_on_disk(self):
        records = self.store.findings.records
        assert sum(each.finding.hits for each in records.values()) == self.hits
        assert {folder.name for folder in finding_folders(self.run.folder.path)} == records.keys()

    @invariant()
    def an_unshrunk_regression_waits_in_the_history(self):
        findings = (each.finding for each in self.store.findings.records.values())
        unshrunk = sum(finding.is_regression and not finding.shrunk for finding in findings)
        tonight = self.store.history.stamp.time
        assert (
            sum(e.evidence.passed_at == tonight for e in self.store.history.backlog()) == unshrunk
        )


TestNights = Nights.TestCase
TestNights.settings = settings(max_examples=12, stateful_step_count=30)
