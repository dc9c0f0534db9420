"""The baseline: another build, on which a failure's repro tells old from regression."""

import json
from collections.abc import Iterator
from dataclasses import replace

from fusecheck.backends import driver_named
from fusecheck.errors import Unsupported, UsageError
from fusecheck.execution.build import Build, ScriptRun
from fusecheck.execution.checker import Checker, Target
from fusecheck.execution.deadline import Deadline, OutOfTime
from fusecheck.execution.probe import PROBE
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Change, Check, Failure, Verdict
from fusecheck.report.repro import repro_source
from fusecheck.strategies.campaign import campaign_case

# A regression fails this often here, in at most twice as many rounds, and never on the baseline.
# A flaky failure that both builds share does that less than once in 500 times.
_FAILURES_HERE = 7
# A script that passes this often here before it has failed does not show the defect.
_PASSES_HERE = 3
# A hang is a regression only if the baseline is this much faster, and not just under the limit.
_HANG_MARGIN = 4
# An old defect may spoil one tensor of a case, and a regression another.
_FAILURES_COMPARED = 3
_GENERATED_PROBES = 2
_MARKER = "The build is "


class Baseline:
    """Runs repro scripts on the other build, and says what their outcomes mean."""

    def __init__(self, build: Build, checker: Checker) -> None:
        self._build, self._checker, self._target = build, checker, checker.target

    def script(self, case: Case, failure: Failure) -> str:
        target, driver = self._target, self._checker.driver
        return repro_source(case, failure, driver.script, target.device, {}, target.timeout)

    def try_once(self, script: str, failure: Failure) -> Change:
        """What one run on the baseline suggests. A regression is as yet only suspected."""
        limit = self._target.timeout
        # A hang's script ends itself at the limit.
        return self._change(self._build.run(script, 2 * limit), failure)

    def screen(self, case: Case, failures: tuple[Failure, ...]) -> Iterator[tuple[Failure, Change]]:
        for failure in failures[:_FAILURES_COMPARED]:
            yield failure, self.try_once(self.script(case, failure), failure)

    def confirm(self, script: str, failure: Failure) -> Change:
        """Repeat a suspected regression on both builds, each time in a fresh process."""
        if failure.kind == "timeout":
            return self.try_once(script, failure)
        failures = 0
        for rounds in range(1, 2 * _FAILURES_HERE + 1):
            failures += self._checker.script_fails(script)
            if not failures and rounds == _PASSES_HERE:
                break
            if (change := self.try_once(script, failure)) != "regression":
                return change
            if failures == _FAILURES_HERE:
                return "regression"
        return "unknown"

    def guarding(self, check: Check) -> Check:
        """`check`, blind to what fails on the baseline too, so that a shrink cannot slip there."""

        def guarded(case: Case, repeats: int) -> Verdict:
            verdict = check(case, repeats)
            changes = self.screen(case, verdict.failures)
            return replace(verdict, failures=tuple(f for f, c in changes if c == "regression"))

        return guarded

    def _change(self, run: ScriptRun, failure: Failure) -> Change:
        if run.outcome == "failed":
            return "old"
        is_slow = failure.kind == "timeout" and run.seconds > self._target.timeout / _HANG_MARGIN
        return "regression" if run.outcome == "passed" and not is_slow else "unknown"


def probe_baseline(command: str, target: Target, deadline: Deadline) -> str:
    """The name of the baseline's build, once it has compiled a program. Raises UsageError."""
    driver, runs = driver_named(target.backend), []
    # The backend may lack the probe's op, and the baseline may have a defect in any one program.
    generated = (campaign_case(0, i, driver.vocabulary(), False) for i in range(_GENERATED_PROBES))
    with Build(command, deadline) as build:
        for case in filter(None, (PROBE, *generated)):
            try:
                script = repro_source(
                    case, Failure("error", ""), driver.script, target.device, {}, target.timeout
                )
                script += f"import json\nprint({_MARKER!r} + json.dumps({driver.build_source()}))\n"
                runs.append(run := build.run_alone(script, target.timeout))
            except Unsupported:
                continue
            except OutOfTime:
                runs.append(run := ScriptRun(None))
            if run.outcome == "passed" and _MARKER in run.output:
                name = run.output.rpartition(_MARKER)[2].partition("\n")[0]
                return str(json.loads(name)) or command
            if not run.status:
                break
    raise UsageError(
        f"the baseline `{command}` cannot run {target.backend} on {target.device}: "
        f"{_obstacle(runs[0])} It must run the Python script that is given as its last argument, "
        "with torch and the compiler installed."
    )


def _obstacle(run: ScriptRun) -> str:
    if run.status is None:
        return "it did not finish a small program in time."
    if not run.status:
        return "it ended without running the script."
    return f"exit status {run.status}" + (f", after: {run.last_line}" if run.last_line else ".")
