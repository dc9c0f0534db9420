"""The tasks that the controller hands to workers, and the messages with which they report."""

from dataclasses import dataclass

from fusecheck.execution.workers import Message
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Finding
from fusecheck.ir.verdict import Evidence
from fusecheck.store.issues import Issue
from fusecheck.store.messages import Suspect

# Where programs come from. The user's own cases are run as GIVEN, and then varied as NEAR_GIVEN.
FRESH, SEED, VARIED, SAVED = "fresh", "from a seed", "as a variation", "saved"
LONG, AIMED = "fresh and long", "as a variation near the aim"
GIVEN, NEAR_GIVEN, STRATEGY = "from --corpus", "as a variation of --corpus", "from your strategy"
# What else a worker's time goes to.
SHRINKING, TRIALS = "shrinking", "trials"


@dataclass(frozen=True)
class Test:
    """A pytest test that runs the campaign, with its turn among those that share a run."""

    name: str = ""
    turn: int = 0
    turns: int = 1
    has_strategy: bool = False


@dataclass(frozen=True)
class Draw:
    """Make a program, which is the source's `turn`th and the run's `number`th."""

    number: int
    source: str
    turn: int = 0
    parents: tuple[Case, ...] = ()


@dataclass(frozen=True)
class Saved:
    key: str
    case: Case
    # What it means if the case fails now.
    evidence: Evidence


@dataclass(frozen=True)
class Replay:
    """Check saved cases as one batch."""

    cases: tuple[Saved, ...]


@dataclass(frozen=True)
class Flush:
    """Check the programs that wait for a batch to fill."""


Task = Draw | Replay | Flush | Issue | Suspect


@dataclass(frozen=True)
class Welcome:
    worker: int
    # Until its work is cut off.
    seconds: float
    baseline: str


@dataclass(frozen=True)
class Join(Message[Welcome]):
    backend: str
    test: Test


@dataclass(frozen=True)
class NextTask(Message[Task | None]):
    # The seconds since the last task that went to each source or other work.
    spent: dict[str, float]
    has_waiting: bool


@dataclass(frozen=True)
class Drew(Message[bool]):
    """Asks whether a drawn program is new to the run. It has no digest if nothing came of it."""

    number: int
    digest: str | None
    labels: tuple[str, ...] = ()
    avoided: tuple[Issue, ...] = ()


@dataclass(frozen=True)
class Checking(Message[None]):
    """What the compiler has in hand, which is saved if that is cut off."""

    case: Case | None


@dataclass(frozen=True)
class Checked(Message[None]):
    """These programs are done with. `judged` of them passed or failed."""

    numbers: tuple[int, ...]
    judged: int


@dataclass(frozen=True)
class Replayed(Message[None]):
    """Saved cases were checked as one batch, in which those of `failed` did not pass."""

    keys: tuple[str, ...]
    failed: tuple[str, ...]
    # False if the batch failed as a whole, whatever its members did alone.
    passed: bool


@dataclass(frozen=True)
class Reached(Message[frozenset[str]]):
    """Asks which of this signal the corpus lacks."""

    signal: frozenset[str]
    # Of the programs that were checked in reaching it.
    sources: tuple[str, ...]


@dataclass(frozen=True)
class Lacking(Message[frozenset[str]]):
    """Asks the same of signal that nothing has reached yet."""

    signal: frozenset[str]


@dataclass(frozen=True)
class Observable(Message[None]):
    """All the signal that the compiler's probes can give."""

    signal: frozenset[str]


@dataclass(frozen=True)
class Touched(Message[None]):
    """A compile reached these places of the aim, by number."""

    places: tuple[int, ...]


@dataclass(frozen=True)
class Differs(Message[None]):
    """The two builds generate different code for a passing program that reaches these places."""

    places: tuple[int, ...]
    case: Case
    diff: str


@dataclass(frozen=True)
class Keep(Message[None]):
    """A passing program for the corpus. Those of one `kind` can share a batch."""

    case: Case
    signal: frozenset[str]
    kind: str
    passed_alone: bool


@dataclass(frozen=True)
class Stop(Message[None]):
    """The run cannot go on, or else only the strategy of this worker's test cannot."""

    error: str
    only_strategy: bool = False


@dataclass(frozen=True)
class Farewell:
    # Those that this worker answers for, and any other reason against a pass.
    findings: tuple[Finding, ...]
    doubts: tuple[str, ...]
    folder: str


@dataclass(frozen=True)
class Leave(Message[Farewell]):
    pass
