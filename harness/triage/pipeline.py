"""Triage: the steps from a failure to a finding.

    examine:      compare -> match -> weigh -> on disk as a suspect
    investigate:  match -> shrink -> confirm -> compare -> blame a hunk or a part -> a finding

A match ends the way at any step. The first half runs at once, and the second when there is time.
"""

from dataclasses import replace
from functools import partial

from fusecheck.execution.build import BuildLost
from fusecheck.execution.workers import Send
from fusecheck.ir.case import Case
from fusecheck.ir.signature import UNSHRUNK, Signature, provisional_signature, same_symptom
from fusecheck.ir.verdict import Check, Evidence, FailedCase, Verdict, same_failure
from fusecheck.ops.casefile import case_digest
from fusecheck.reduce.shrink import RACE_REPEATS, Shrunk, shrink
from fusecheck.report.folder import Record
from fusecheck.report.sources import place_lines
from fusecheck.store import messages as tell
from fusecheck.store.issues import Issue
from fusecheck.store.messages import Suspect
from fusecheck.triage import compare
from fusecheck.triage.builds import Builds
from fusecheck.triage.conclude import Concluder
from fusecheck.triage.confirm import run_afresh
from fusecheck.triage.culprits import Culprits, Hunks, cause_of_hunks
from fusecheck.triage.diagnose import diagnosed, evident_signature
from fusecheck.triage.features import family_feature
from fusecheck.triage.issues import IssueView
from fusecheck.triage.matcher import Match, Matcher
from fusecheck.triage.minimise import Elusive, minimised
from fusecheck.triage.recorder import Recorder
from fusecheck.triage.signatures import shrunk_signature

# These are defects only where the case once worked.
EXCUSED = ("unsupported", "out-of-memory")
_DEFECTS_IN_ONE_CASE = 4
# Some defects depend on where the compiler's objects lie in memory, and so on the compile.
_TRIAL_COMPILES = 5
_WAITS = "The run ended before this case was shrunk."
_AS_ASKED = "Not shrunk, as asked. Its hits may be of several defects."
_ELUSIVE = "This case did not fail again in a fresh process, alone or after the same history."


class Triage:
    def __init__(
        self,
        builds: Builds,
        send: Send,
        environment: dict[str, str],
        shrinks: bool,
        culprits: Culprits | None = None,
    ) -> None:
        self._culprits = culprits
        self.builds, self._send, self._shrinks = builds, send, shrinks
        self._backend = builds.tested.target.backend
        self.recorder = Recorder(builds.tested, environment)
        self.issues = IssueView(send, self._try_issue)
        self._concluder = Concluder(builds.tested, send, self.recorder)
        self._held = tell.Examining(None)

    def examine(self, failed: FailedCase, depth: int = 1) -> str:
        """Count a duplicate, or file a suspect. Returns the id that it went to, if any."""
        history, self.builds.compiles = self.builds.tested.earlier, 0
        # A trial of an issue, made for another failure, may have led here.
        outer = self._held
        self._hold(failed)
        failed = self._screened(failed, minimal=not self._shrinks)
        weighed = compare.Weighed(failed)
        is_wanted = failed.evidence.change != "old" or not self.builds.seeks_only_regressions
        found = (
            (self._of_blamed_hunk(failed) or self._matched(failed, depth)) if is_wanted else None
        )
        if failed.is_regression and not isinstance(found, Match):
            self._hold(failed, suspected=True)
            weighed = self._weighed(failed)
            # A regression is a duplicate only of another, whatever old defect it looks like.
            is_regression = weighed.failed.is_regression
            found = (weighed.failed, found and found[1]) if is_regression else None
            found = found or self._matched(weighed.failed, depth)
        identity = ""
        if isinstance(found, Match):
            identity = self._count(found.issue, weighed.failed)
        elif found:
            identity = self._file(*found, history)
        if weighed.here or weighed.there:
            self._send(tell.Repeated(identity, weighed.here, weighed.there))
        self._tell_held(outer)
        if isinstance(found, Match) and found.rest:
            self.examine(found.rest, depth + 1)
        return identity

    def settle(self, failed: FailedCase) -> None:
        """Take a failure through every step at once."""
        self.examine(failed)
        while suspect := self._send(tell.NextSuspect()):
            self.investigate(suspect)

    def investigate(self, suspect: Suspect) -> None:
        """Put a duplicate's hit, or a finding with its cause, in place of the suspect."""
        failed, self.builds.compiles = suspect.failed, 0
        recent = self._matcher(failed, since=suspect.matched)
        match = None if suspect.signature else recent.by_trigger(failed, self._check(failed))
        match = match or self._of_blamed_hunk(failed)
        found = match or minimised(suspect, self.builds, partial(self._recognised, suspect))
        if isinstance(found, Match):
            self._count(found.issue, failed, suspect.identity)
            if found.rest:
                self.examine(found.rest, depth=2)
        elif isinstance(found, Elusive):
            self._report_elusive(suspect, found.verdict)
        else:
            shrunk = found.shrunk
            small = self._aged(FailedCase(shrunk.case, (shrunk.failure,)), suspect, shrunk)
            seek = partial(self._hunks_to_blame, small) if small else tuple
            self._concluder.report(suspect, self._signature(suspect, shrunk), found, small, seek)

    # Blaming a hunk. It is one cause, whatever forms it takes.

    def _hunks_to_blame(self, failed: FailedCase) -> Hunks:
        return self._culprits.find(failed) if self._culprits and failed.evidence.on_baseline else ()

    def _of_blamed_hunk(self, failed: FailedCase) -> Match | None:
        if not (self._culprits and failed.evidence.on_baseline):
            return None
        issues = {issue.cause: issue for issue in self._matcher(failed).issues}
        hunks = self._culprits.among(failed, set(issues))
        issue = issues[cause_of_hunks(self._backend, hunks)] if hunks else None
        return Match(issue) if issue and self.issues.stands(issue) else None

    # Comparing with the baseline and the history.

    def evidence_of(self, failed: FailedCase, run: compare.Run) -> Evidence:
        """For a failure that only `run` shows, and that cannot be shrunk."""
        return self._weighed(self._screened(failed, True, run), run).failed.evidence

    def _screened(
        self, failed: FailedCase, minimal: bool, run: compare.Run | None = None
    ) -> FailedCase:
        if not self.builds.baseline:
            return failed
        try:
            failed, outcome = compare.screened(failed, run or _rerun(failed), self.builds, minimal)
        except BuildLost as lost:
            self._send(tell.Said(f"During the run, {lost}", doubt=True))
            outcome = "no answer"
        is_declined = failed.failure.kind == "unsupported" and outcome in ("same", "other")
        self._send(tell.Compared(outcome != "no answer", is_declined))
        return failed

    def _weighed(self, failed: FailedCase, run: compare.Run | None = None) -> compare.Weighed:
        try:
            return compare.weighed(failed, run or _rerun(failed), self.builds)
        except BuildLost as lost:
            self._send(tell.Said(f"During the run, {lost}", doubt=True))
            return compare.Weighed(replace(failed, evidence=Evidence()))

    def _aged(self, small: FailedCase, suspect: Suspect, shrunk: Shrunk) -> FailedCase | None:
        """The shrunk failure with its evidence. None if a regression has become an old defect."""
        found = suspect.failed
        if not found.is_regression:
            self._hold(small)
            small = self._screened(small, minimal=True)
            self._hold(small, suspected=small.is_regression)
            small = self._weighed(small).failed
            self._tell_held(tell.Examining(None))
            is_news = small.evidence.change != "unknown"
            return small if is_news else replace(small, evidence=found.evidence)
        # Nothing in a history says that the shrunk case ever passed.
        older = [issue for issue in self.issues.refresh() if not issue.explains(found.evidence)]
        matcher = Matcher(self.builds.tested.driver, older, self.issues.stands)
        known = self._signature(suspect, shrunk) if suspect.signature else shrunk
        if not found.evidence.on_baseline and matcher.by_signature(small, known):
            return None
        return replace(small, evidence=found.evidence)

    # Matching.

    def _matcher(self, failed: FailedCase, since: int = 0) -> Matcher:
        issues = [issue for issue in self.issues.refresh(since) if issue.explains(failed.evidence)]
        return Matcher(self.builds.tested.driver, issues, self.issues.stands)

    def _check(self, failed: FailedCase) -> Check:
        return self.builds.check_like(failed)

    def _matched(
        self, failed: FailedCase, depth: int
    ) -> Match | tuple[FailedCase, Signature | None] | None:
        """A match, or what there is to shrink, with its signature if that is known already."""
        if failed.failure.kind in EXCUSED and not failed.is_regression:
            return None
        matcher, check, driver = (
            self._matcher(failed),
            self._check(failed),
            self.builds.tested.driver,
        )
        known = [issue.signature for issue in matcher.issues]
        rest, signature = diagnosed(driver, failed, check, known)
        if failed.is_regression and rest is not failed:
            # The evidence is for the case as it was found.
            rest, signature = failed, evident_signature(driver, failed.failure)
        match = signature and matcher.by_signature(rest, signature)
        if depth < _DEFECTS_IN_ONE_CASE:
            if match and rest.failures[1:] and evident_signature(driver, rest.failure):
                # One tensor showed the signature, and another may be wrong for its own reason.
                match = Match(match.issue, matcher.rest(rest, match.issue, check))
            match = match or matcher.by_trigger(rest, check)
        return match or (rest, signature)

    def _recognised(self, suspect: Suspect, small: FailedCase | Shrunk) -> Match | None:
        matcher, check = self._matcher(suspect.failed), self._check(suspect.failed)
        if isinstance(small, FailedCase):
            return None if suspect.signature else matcher.by_trigger(small, check)
        failed = FailedCase(small.case, (small.failure,), suspect.failed.index)
        signature = self._signature(suspect, small)
        if signature == suspect.signature:
            return None
        return (
            matcher.by_signature(failed, signature)
            or matcher.by_signature(failed, small)
            or matcher.by_trigger(failed, check)
        )

    def _signature(self, suspect: Suspect, shrunk: Shrunk) -> Signature:
        if suspect.signature and suspect.signature.kind == shrunk.failure.kind:
            return suspect.signature
        # Shrinking can lay bare what something else in the case was hiding from a diagnosis.
        failed = FailedCase(shrunk.case, (shrunk.failure,))
        known = [issue.signature for issue in self.issues.refresh()]
        _, own = diagnosed(self.builds.tested.driver, failed, self._check(failed), known)
        return own or shrunk_signature(self._backend, shrunk)

    def _count(self, issue: Issue, failed: FailedCase, instead_of: str = "") -> str:
        identity = issue.signature.id
        if issue.listed and not issue.case:
            # It has no case of its own to be shown with.
            record = self._as_listed(issue, self.recorder.record(issue.signature, failed))
            self._send(tell.Filed(record, instead_of))
        else:
            self._send(tell.Hit(identity, self.builds.compiles, failed.index, instead_of))
        if issue.listed and any(node.source for node in failed.case.program.nodes):
            self._locate(issue, failed)
        return identity

    def _locate(self, issue: Issue, failed: FailedCase) -> None:
        """A known issue is shown with its own case, which names no line of the user's."""
        nodes = shrink(failed.case, failed.failure, self._check(failed)).case.program.nodes
        if lines := place_lines((node.op, node.source) for node in nodes if node.source):
            self._send(tell.Said(f"Your code meets {issue.signature.id} in {'; '.join(lines)}."))

    # Filing.

    def _hold(self, failed: FailedCase, suspected: bool = False) -> None:
        record = None
        if suspected or failed.failure.kind not in EXCUSED:
            signature = provisional_signature(
                self._backend, failed.failure, case_digest(failed.case)
            )
            # A regression that is only suspected counts as none.
            evidence = failed.evidence if failed.evidence.weighed else Evidence()
            as_found = replace(failed, evidence=evidence)
            record = self.recorder.record(signature, as_found, notes=(_WAITS,))
        self._tell_held(tell.Examining(record, suspected))

    def _tell_held(self, held: tell.Examining) -> None:
        self._held = held
        self._send(held)

    def let_go(self) -> None:
        """File the failure in hand as it is, after a fault of ours has ended its triage."""
        if self._held.record:
            self._send(tell.Filed(self._held.record, final=False))
        self._tell_held(tell.Examining(None))

    def _file(self, failed: FailedCase, known: Signature | None, history: tuple[Case, ...]) -> str:
        failure, label = failed.failure, case_digest(failed.case)
        if not self._shrinks:
            # A rough grouping that costs no compile.
            last = [
                family_feature(n) for n in failed.case.program.nodes if failure.value in n.results
            ]
            label = " ".join([failure.pattern, *last]).strip()
        signature = known or Signature(
            self._backend, failure.kind, failure.error, (UNSHRUNK + label,)
        )
        record = self.recorder.record(
            signature, failed, notes=(_WAITS if self._shrinks else _AS_ASKED,)
        )
        suspect = Suspect(signature.id, failed, history, known, self.issues.read)
        is_new = self._send(
            tell.Filed(record, final=not self._shrinks, suspect=suspect if self._shrinks else None)
        )
        if is_new and not self._shrinks:
            again = run_afresh(self.builds.tested, failed.case, failure)
            if not self._was_our_fault(suspect, again):
                confirmed = same_failure(again, failure) is not None
                self._send(tell.Filed(record.changed(confirmed=confirmed), signature.id))
        return signature.id

    def _report_elusive(self, suspect: Suspect, afresh: Verdict) -> None:
        if not self._was_our_fault(suspect, afresh):
            failed = suspect.failed
            # An id of its own, so that it neither replaces another case nor absorbs later failures.
            label = f"unconfirmed {case_digest(failed.case)}"
            signature = provisional_signature(self._backend, failed.failure, label)
            record = self.recorder.record(signature, failed, confirmed=False, notes=(_ELUSIVE,))
            self._send(tell.Filed(record, suspect.identity))

    def _was_our_fault(self, suspect: Suspect, afresh: Verdict) -> bool:
        """Withdraw the finding if the reference run dies in a fresh process too."""
        if afresh.status == "fault":
            self._send(tell.Withdrawn(suspect.identity))
            self._send(tell.Judged(afresh, case=suspect.failed.case))
        return afresh.status == "fault"

    # Trials of issues' own cases.

    def _try_issue(self, issue: Issue) -> bool:
        assert issue.case
        tested, evidence = self.builds.tested, issue.evidence
        timeout = tested.target.timeout_when_seeking(issue.signature.kind)
        # One that was fixed before gets one compile.
        tries = (
            1 if evidence.since and not issue.since else max(_TRIAL_COMPILES, 3 * evidence.tries)
        )
        verdicts = []
        for attempt in range(tries):
            fresh = evidence.tries > 1 and attempt > 0
            last = tested.check(issue.case, repeats=RACE_REPEATS, timeout=timeout, fresh=fresh)
            verdicts.append(last)
            # A stray access crashes in more than one way, so its own may yet show.
            is_other_crash = any(
                f.kind == "crash" and not same_symptom(issue.signature, f) for f in last.shortfalls
            )
            if last.status != "passed" and not is_other_crash:
                break
        verdict = next((each for each in verdicts[::-1] if each.status != "passed"), last)
        if failure := next(
            (f for f in verdict.shortfalls if same_symptom(issue.signature, f)), None
        ):
            failed = FailedCase(issue.case, (failure,), evidence=evidence)
            failed = self._weighed(self._screened(failed, minimal=True)).failed
            record = self.recorder.record(
                issue.signature, failed, shrunk=issue.shrunk, confirmed=True
            )
            self._send(tell.Tried(issue, self._as_listed(issue, record)))
            return True
        became = ""
        if issue.comparable and verdict.status == "fault":
            self._send(tell.Judged(verdict, case=issue.case))
        elif issue.comparable and verdict.shortfalls:
            became = self.examine(FailedCase(issue.case, verdict.shortfalls, evidence=evidence))
        self._send(tell.Tried(issue, passed=verdict.status == "passed", became=became))
        return False

    @staticmethod
    def _as_listed(issue: Issue, record: Record) -> Record:
        notes = (issue.note,) * bool(issue.note)
        return record.changed(
            title=issue.title, upstream=issue.upstream, notes=notes, cause=issue.cause
        )


def _rerun(failed: FailedCase) -> compare.Run:
    return partial(compare.rerun, failed.case, failed.failure)
