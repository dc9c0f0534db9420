"""An inquiry: the experiments by which a backend finds the part of its compiler to blame."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fusecheck.ir.case import Case
from fusecheck.ir.signature import same_symptom
from fusecheck.ir.verdict import Failure, Verdict

MAX_COMPILES = 40
MAX_SECONDS = 120.0
# A cure must hold this often. A crash can depend on where objects lie in memory.
_PASSES, _PASSES_FOR_A_CRASH = 2, 4


class Inquiry:
    """Runs one shrunk case in the ways that a backend asks for, within a budget."""

    def __init__(
        self, case: Case, failure: Failure, check: Callable[..., Verdict], folder: Path
    ) -> None:
        """`check` takes a `script`, a `backend` and `fresh`. Artifacts are left in `folder`."""
        self.case, self.failure, self.folder = case, failure, folder
        self._check, self._deadline = check, time.monotonic() + MAX_SECONDS
        self.compiles = 0
        # False once an experiment has been left out.
        self.finished = True

    def run(self, **how: Any) -> Verdict:
        """One experiment. It has "failed" only if it shows the symptom in question."""
        if self.compiles >= MAX_COMPILES or time.monotonic() > self._deadline:
            self.finished = False
            return Verdict("invalid", reason="not tried")
        self.compiles += 1
        verdict = self._check(**how)
        if verdict.failures and not any(same_symptom(self.failure, f) for f in verdict.failures):
            return Verdict("invalid", reason="it fails in another way")
        return verdict

    def passes(self, **how: Any) -> bool:
        tries = _PASSES_FOR_A_CRASH if self.failure.kind == "crash" else _PASSES
        return all(self.run(**how).status == "passed" for _ in range(tries))

    def cures(self, parts: Sequence[str], without: Callable[[Sequence[str]], Any]) -> list[str]:
        """The parts that each cure the case when left out, as the script `without` them does.

        Halves are tried first, so that a long list costs few compiles.
        """

        def search(group: Sequence[str]) -> Iterator[str]:
            if len(group) == 1:
                yield from group if self.passes(script=without(group)) else ()
            # Leaving out many may bring a failure of another kind, which rules nothing out.
            elif group and not self.run(script=without(group)).failures:
                yield from search(group[: len(group) // 2])
                yield from search(group[len(group) // 2 :])

        return list(search(parts))


def no_answer(verdict: Verdict) -> str:
    """Why an experiment that neither passed nor failed says nothing."""
    is_ours = verdict.status == "invalid"
    return f"it could not be checked ({verdict.reason if is_ours else verdict.status})"
