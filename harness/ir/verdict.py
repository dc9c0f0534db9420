"""What came of checking one case."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from fusecheck.ir.case import Case

Kind = Literal[
    "value",
    "shape",
    "dtype",
    "mutation",
    "aliasing",
    "gradient",
    "error",
    "crash",
    "timeout",
    "unsupported",
    "out-of-memory",
]

# passed, failed: the backend was judged. unsupported: it declined. invalid: eager refused the case.
# out-of-memory: the machine's limit. fault: ours or eager's, never the backend's.
Status = Literal["passed", "failed", "unsupported", "invalid", "out-of-memory", "fault"]

# regression: it passed on the baseline or in an earlier run. old: it failed there too.
Change = Literal["regression", "old", "unknown"]


@dataclass(frozen=True)
class WrongElement:
    """Numbers are Python source text, so that NaN and 64-bit integers survive JSON."""

    index: tuple[int, ...]
    got: str
    expected: str
    low: str
    high: str


@dataclass(frozen=True)
class Failure:
    kind: Kind
    message: str
    call: int = 0
    # What identifies an error or a crash, with the details of this program removed.
    error: str = ""
    # The program value at fault, and its place among the outputs or the call's storages.
    value: str = ""
    output: int | None = None
    storage: int | None = None
    # For wrong elements. A storage is compared flat, and its guard bands lie outside its range.
    shape: tuple[int, ...] = ()
    wrong: int = 0
    pattern: str = ""
    elements: tuple[WrongElement, ...] = ()
    positions: tuple[int, ...] = ()
    # One absolute tolerance that admits every right answer and not this one, if there is such.
    tolerance: float | None = None
    # For a race: how many of how many identical calls were wrong.
    race: tuple[int, int] | None = None

    @property
    def on_device(self) -> bool:
        """Whether it is a kernel's crash. Stored identities mark those, and signals, so."""
        return self.kind == "crash" and self.error.startswith("CUDA")

    @property
    def by_signal(self) -> bool:
        return self.kind == "crash" and self.error.startswith("SIG")


@dataclass(frozen=True)
class Compared:
    """One result of a call as written: an output, a written input or a gradient, by `kind`."""

    call: int
    kind: Kind
    label: str
    elements: int
    decided: int
    is_float: bool


@dataclass(frozen=True)
class Decided:
    """How narrow the bounds of one call's program are, over all its results."""

    elements: int = 0
    decided: int = 0
    # The share that is decided in the worst of those tensors.
    least: float = 0.0


@dataclass(frozen=True)
class Verdict:
    status: Status
    # At most one failure for each tensor, the most telling first.
    failures: tuple[Failure, ...] = ()
    reason: str = ""
    # The calls that were made. Where it was declined or ran out of memory, those before that one.
    calls: int = 0
    float_elements: int = 0
    decided_elements: int = 0
    # What the backend did, as "group:name" labels such as "scheduler:pointwise".
    facts: tuple[str, ...] = ()
    # For a user's calls as written: their results, and what could not be compared.
    compared: tuple[Compared, ...] = ()
    missed: tuple[str, ...] = ()
    # For an error its whole traceback, and for a crash or a hang the process's last output.
    traceback: str = field(default="", compare=False, repr=False)

    @property
    def failure(self) -> Failure | None:
        return self.failures[0] if self.failures else None

    @property
    def shortfalls(self) -> tuple[Failure, ...]:
        """All that kept the case from working. Declining it is a defect only if it once worked."""
        if self.status == "unsupported":
            return (Failure("unsupported", self.reason, self.calls, self.reason),)
        if self.status == "out-of-memory":
            return (Failure("out-of-memory", self.reason, self.calls),)
        return self.failures


# Takes a case and how often to make each call.
Check = Callable[[Case, int], Verdict]


def same_failure(verdict: Verdict, failure: Failure) -> Failure | None:
    """The verdict's failure of the same kind and error, if it has one."""
    return next(
        (f for f in verdict.shortfalls if (f.kind, f.error) == (failure.kind, failure.error)), None
    )


@dataclass(frozen=True)
class Evidence:
    """What a baseline or a history says of a failure. A history stores it, too."""

    change: Change = "unknown"
    # For a regression: the builds on which it passed, and the start of the run if one was earlier.
    since: tuple[str, ...] = ()
    passed_at: str = ""
    # Whether it works on this run's baseline. None if that has not said.
    on_baseline: bool | None = None
    # Whether it has been repeated often enough to rule out luck.
    weighed: bool = False
    # How many compiles it takes to be fairly sure of seeing it.
    tries: int = 1


@dataclass(frozen=True)
class FailedCase:
    """A case with all that was wrong in its failing call, the most telling first."""

    case: Case
    failures: tuple[Failure, ...]
    # Its place in the campaign. None for a case that was not generated.
    index: int | None = None
    evidence: Evidence = Evidence()

    @property
    def is_regression(self) -> bool:
        return self.evidence.change == "regression"

    @property
    def failure(self) -> Failure:
        return self.failures[0]
