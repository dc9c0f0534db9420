"""Finding the hunks to blame for a regression, by taking them out of the build under test."""

import contextlib
from dataclasses import replace

from fusecheck.change.aim import Aim
from fusecheck.change.hunks import Hunk
from fusecheck.execution.build import Build, BuildLost, Step, importing
from fusecheck.execution.executor import PROBE, Executor
from fusecheck.ir.signature import cause_id
from fusecheck.ir.verdict import FailedCase
from fusecheck.triage import compare
from fusecheck.triage.builds import Builds

Hunks = tuple[Hunk, ...]

# Each experiment imports the compiler anew, so a few are kept for the next failure.
_KEPT_BUILDS = 4
_MOST_EXPERIMENTS = 20
# So many repeats cost as much as another build.
_REPEATS_BEFORE_NARROWING = 2


class _OutOfExperiments(Exception):
    pass


def cause_of_hunks(backend: str, hunks: Hunks) -> str:
    return cause_id(backend, *(f"{hunk.file}\n{hunk.diff}" for hunk in hunks))


class Culprits:
    def __init__(self, aim: Aim, builds: Builds, narrows: bool) -> None:
        """If it `narrows`, the search goes on without hunks whose failures keep coming."""
        assert builds.baseline
        self._aim, self._builds, self._narrows, self._repeats = aim, builds, narrows, 0
        self._tested, self._baseline = builds.tested, builds.baseline
        self._hunks = tuple(hunk for hunk in aim.hunks if hunk.diff)
        self._experiments: dict[Hunks, Build] = {}
        self._left = 0

    def close(self) -> None:
        for build in self._experiments.values():
            build.__exit__()
        _stop(self._builds.narrowed)

    def among(self, failed: FailedCase, causes: set[str]) -> Hunks:
        """A hunk that has one of these causes already, and without which the case passes."""
        backend, self._left = self._tested.target.backend, len(self._hunks)
        blamed = {(h,) for h in self._hunks if cause_of_hunks(backend, (h,)) in causes}
        suspects = (
            [(hunk,) for hunk in self._reached(failed) if (hunk,) in blamed] if blamed else []
        )
        found = next((hunks for hunks in suspects if self._cures(hunks, failed)), ())
        self._repeats += bool(found)
        if self._narrows and self._repeats == _REPEATS_BEFORE_NARROWING:
            self._repeats = 0
            self._narrow(tuple(hunk for hunk in self._hunks if (hunk,) in blamed))
        return found

    def _narrow(self, blamed: Hunks) -> None:
        """They may not come out together, and then the search stays where it is."""
        if len(blamed) < len(self._hunks):
            tested, old = self._tested, self._builds.narrowed
            new = Executor(tested.target, self._started_without(blamed), tested.worker)
            with contextlib.suppress(BuildLost):
                self._builds.narrowed = old if new.check(PROBE).failure else new
            _stop(new if self._builds.narrowed is old else old)

    def find(self, failed: FailedCase) -> Hunks:
        """The smallest set of hunks without which the case passes. Empty if none is found."""
        self._left = _MOST_EXPERIMENTS
        with contextlib.suppress(_OutOfExperiments):
            reached = self._reached(failed)
            # One that was not reached may define what the others need.
            for hunks in dict.fromkeys((reached[:1], reached, self._hunks)):
                if hunks and self._cures(hunks, failed):
                    smallest = self._smallest(hunks, (), failed)
                    return tuple(hunk for hunk in self._hunks if hunk in smallest)
        return ()

    def _smallest(self, hunks: Hunks, besides: Hunks, failed: FailedCase) -> Hunks:
        if len(hunks) == 1:
            return hunks
        first, second = hunks[: len(hunks) // 2], hunks[len(hunks) // 2 :]
        for half in (first, second):
            if self._cures(besides + half, failed):
                return self._smallest(half, besides, failed)
        needed = self._smallest(first, besides + second, failed)
        return needed + self._smallest(second, besides + needed, failed)

    def _reached(self, failed: FailedCase) -> Hunks:
        """First those that passing compiles seldom reach, and last those with no probes."""
        if len(self._hunks) < 2:
            return self._hunks
        here = there = frozenset[str]()
        with contextlib.suppress(BuildLost):
            here, there = (
                # Afresh, since a cache would hide what the case has reached before.
                build.execute(failed.case, observe=True, dry=True, fresh=True).signal
                for build in (self._tested, self._baseline)
            )
        reached = (h for h in self._hunks if not h.functions or h.is_reached(here, there))
        return tuple(sorted(reached, key=lambda h: (not h.functions, self._builds.passes[h])))

    def _cures(self, hunks: Hunks, failed: FailedCase) -> bool:
        if not self._left:
            raise _OutOfExperiments
        self._left -= 1
        target, failure = replace(self._tested.target, observed=""), failed.failure
        try:
            with Executor(target, self._build_without(hunks), self._tested.worker) as executor:
                runs = range(failed.evidence.tries)
                results = (compare.rerun(failed.case, failure, executor) for _ in runs)
                outcomes = (compare.comparison(failure, each, target.timeout) for each in results)
                return all(outcome == "worse" for outcome in outcomes)
        except BuildLost:
            return False

    def _build_without(self, hunks: Hunks) -> Build:
        kept, key = self._experiments, tuple(hunk for hunk in self._hunks if hunk in hunks)
        if key not in kept and len(kept) == _KEPT_BUILDS:
            kept.pop(next(iter(kept))).__exit__()
        kept[key] = kept.pop(key) if key in kept else self._started_without(key)
        return kept[key]

    def _started_without(self, hunks: Hunks) -> Build:
        tested = self._tested
        steps: tuple[Step, ...] = (self._aim.without(hunks),)
        steps += importing(tested.driver.preload(tested.target.device))
        return Build("", steps, tested.target.hash_seed, tested.build.folder)


def _stop(executor: Executor | None) -> None:
    if executor:
        executor.restart()
        executor.build.__exit__()
