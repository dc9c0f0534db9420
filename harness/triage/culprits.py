"""Finding the hunks to blame for a regression, by taking them out of the build under test."""

import contextlib
from dataclasses import replace

from fusecheck.change.aim import Aim
from fusecheck.change.hunks import Hunk
from fusecheck.execution.build import Build, BuildLost, Step, importing
from fusecheck.execution.executor import Executor
from fusecheck.ir.signature import cause_id
from fusecheck.ir.verdict import FailedCase
from fusecheck.triage import compare
from fusecheck.triage.builds import Builds

Hunks = tuple[Hunk, ...]

# Each experiment imports the compiler anew, so a few are kept for the next failure.
_KEPT_BUILDS = 4
_MOST_EXPERIMENTS = 20


class _OutOfExperiments(Exception):
    pass


def cause_of_hunks(backend: str, hunks: Hunks) -> str:
    return cause_id(backend, *(f"{hunk.file}\n{hunk.diff}" for hunk in hunks))


class Culprits:
    def __init__(self, aim: Aim, builds: Builds) -> None:
        assert builds.baseline
        self._aim, self._passes = aim, builds.passes
        self._tested, self._baseline = builds.tested, builds.baseline
        self._hunks = tuple(hunk for hunk in aim.hunks if hunk.diff)
        self._builds: dict[Hunks, Build] = {}
        self._left = 0

    def close(self) -> None:
        for build in self._builds.values():
            build.__exit__()

    def among(self, failed: FailedCase, causes: set[str]) -> Hunks:
        """A hunk that has one of these causes already, and without which the case passes."""
        backend, self._left = self._tested.target.backend, len(self._hunks)
        blamed = {(h,) for h in self._hunks if cause_of_hunks(backend, (h,)) in causes}
        suspects = (
            [(hunk,) for hunk in self._reached(failed) if (hunk,) in blamed] if blamed else []
        )
        return next((hunks for hunks in suspects if self._cures(hunks, failed)), ())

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
        return tuple(sorted(reached, key=lambda h: (not h.functions, self._passes[h])))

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
        tested, key = self._tested, tuple(hunk for hunk in self._hunks if hunk in hunks)
        if key not in self._builds:
            if len(self._builds) == _KEPT_BUILDS:
                self._builds.pop(next(iter(self._builds))).__exit__()
            steps: tuple[Step, ...] = (self._aim.without(key),)
            steps += importing(tested.driver.preload(tested.target.device))
            self._builds[key] = Build("", steps, tested.target.hash_seed, tested.build.folder)
        self._builds[key] = self._builds.pop(key)
        return self._builds[key]
