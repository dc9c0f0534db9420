"""From a task to the program that is compiled: draw it from its source, and steer it."""

import contextlib
import itertools
import traceback
from collections.abc import Callable

from hypothesis import strategies as st

from fusecheck.backends import driver_named
from fusecheck.backends.fixed_options import with_options
from fusecheck.backends.messages import shortened
from fusecheck.errors import Unsupported, UsageError
from fusecheck.execution.child import ChildLost
from fusecheck.execution.executor import Executor, Target
from fusecheck.execution.workers import Send
from fusecheck.fuzz import tasks
from fusecheck.fuzz.screening import Previews, Screen
from fusecheck.fuzz.tasks import Draw, Drew, Stop
from fusecheck.ir.case import Case
from fusecheck.ir.finding import AVOIDING
from fusecheck.ops.casefile import case_digest
from fusecheck.readers.seeds import seed_case
from fusecheck.rewrite.differentiate import differentiated
from fusecheck.rewrite.input_edits import without_gradients
from fusecheck.settings import Settings
from fusecheck.store.issues import Issue
from fusecheck.store.messages import Counted
from fusecheck.strategies.campaign import fresh_cases, varied_case
from fusecheck.strategies.examples import examples
from fusecheck.triage.issues import IssueView
from fusecheck.triage.steering import steered

# One program in this many is left as drawn, so that a new defect beside a known one is still met.
_UNSTEERED_ONE_IN = 31
# The first seed waits for torch's databases. A variation takes milliseconds, unless eager hangs.
_SEED_SECONDS, _VARIATION_SECONDS = 120, 10


class Sources:
    def __init__(
        self,
        settings: Settings,
        tested: Executor,
        strategy: st.SearchStrategy[Case] | None,
        issues: IssueView,
        send: Send,
        previews: Previews | None,
    ) -> None:
        target = tested.target
        self._settings, self._backend, self._strategy = settings, target.backend, strategy
        self._vocabulary, self._issues, self._send = (
            settings.vocabulary(target.backend),
            issues,
            send,
        )
        self._fresh = {slow: fresh_cases(self._vocabulary, slow) for slow in (False, True)}
        # Some eager kernels trust their operands, which a variation or a drawn layout rearranges.
        # Seeds have a process to themselves, since importing OpInfo changes global settings.
        self._variations, self._seeds = (
            Executor(Target(target.backend, "cpu", seconds, target.imports), tested.build)
            for seconds in (_VARIATION_SECONDS, _SEED_SECONDS)
        )
        # Steering saves time, and a regression may need just what a known issue does.
        is_compared = settings.baseline or settings.history
        self._steers = bool(settings.seconds or not is_compared) and not settings.is_diff
        self._screen = Screen(previews, send) if previews else None

    def program(self, task: Draw) -> Case | None:
        """None if nothing new came of it."""
        drawn = (self._steered(task, seed) for seed in itertools.count(self._settings.seed))
        # Fresh programs stay a fair sample, for the defects that signal does not point to.
        is_variation = task.parents and task.source != tasks.GIVEN
        case, avoided = self._screen.best(drawn) if self._screen and is_variation else next(drawn)
        labels = (f"drawn:{task.source}", *[f"drawn:{AVOIDING}"] * bool(avoided))
        drew = Drew(task.number, case_digest(case) if case else None, labels, tuple(avoided))
        return case if self._send(drew) else None

    def _steered(self, task: Draw, seed: int) -> tuple[Case | None, list[Issue]]:
        case = self._drawn(task, seed)
        case = case and with_options(
            self._runnable(case), self._backend, dict(self._settings.options)
        )
        if case and self._steers and task.source != tasks.GIVEN and task.number % _UNSTEERED_ONE_IN:
            listed = [issue for issue in self._issues.refresh() if issue.listed]
            return steered(case, driver_named(self._backend), listed, self._issues.stands)
        return case, []

    def _runnable(self, case: Case) -> Case:
        """A user's case, with its backward pass spelt out if the backend has no autograd."""
        if case.program.has_gradients and not self._vocabulary.autograd:
            with contextlib.suppress(Unsupported):
                return differentiated(case)[0]
            return without_gradients(case)
        return case

    def _drawn(self, task: Draw, seed: int) -> Case | None:
        vocabulary = self._vocabulary
        if self._strategy is not None:
            try:
                return _users_example(self._strategy, seed, task.number)
            except UsageError as error:
                self._send(Stop(str(error), only_strategy=True))
                return None
        if task.source == tasks.GIVEN:
            (case,) = task.parents
            return case if vocabulary.gradient_share else without_gradients(case)
        if task.source == tasks.SEED:
            return self._ask("seeds", self._seeds, seed_case, seed, task.turn, vocabulary)
        if task.parents:
            arguments = (seed, task.number, vocabulary, *task.parents)
            return self._ask("variations", self._variations, varied_case, *arguments)
        return examples(self._fresh[task.source == tasks.LONG], seed, task.number)[-1]

    def _ask(
        self, group: str, child: Executor, draw: Callable[..., Case | None], *arguments: object
    ) -> Case | None:
        try:
            case = child.ask(draw, *arguments)
            outcome = "gave a program" if case else "gave no program"
        except ChildLost as lost:
            if lost.exit_code > 0:
                raise RuntimeError(f"drawing {group} failed:\n{lost.output}") from None
            case, outcome = None, "hung in eager" if lost.timed_out else "crashed in eager"
        self._send(Counted((f"{group}:{outcome}",)))
        return case


def _users_example(strategy: st.SearchStrategy[Case], seed: int, number: int) -> Case:
    """Raises UsageError with what the strategy did wrong."""
    try:
        drawn = examples(strategy, seed, number)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if isinstance(error, UsageError) else f" ({place.filename}:{place.lineno})"
        raise UsageError(f"raised {type(error).__name__}{where}: {shortened(str(error))}") from None
    if not drawn:
        raise UsageError("gave no case. Loosen its filters, or draw what they ask for directly.")
    if others := [each for each in drawn if not isinstance(each, Case)]:
        raise UsageError(
            f"gave a {type(others[0]).__name__}. Give campaign_shard.run a strategy of cases, "
            "such as cases() or inputs_for(case)."
        )
    # The simplest example never comes second, so one number is kept for it.
    return drawn[-1] if number else drawn[0]
