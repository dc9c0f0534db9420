"""What workers tell the store, and what it answers."""

from dataclasses import dataclass

from fusecheck.execution.workers import Message
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Place
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import FailedCase, Verdict
from fusecheck.report.folder import Record
from fusecheck.store.issues import Issue, Standing


@dataclass(frozen=True)
class Suspect:
    """A failure that is on disk as found, under the id `identity`, and waits to be shrunk."""

    identity: str
    failed: FailedCase
    # What the process had run before it.
    history: tuple[Case, ...]
    # Its signature, where that is known before shrinking.
    signature: Signature | None
    # How many of the issues' news it has been matched against.
    matched: int


@dataclass(frozen=True)
class News(Message[list[Standing]]):
    """Asks for the issues that were added or tried since this many."""

    after: int


@dataclass(frozen=True)
class NextSuspect(Message[Suspect | None]):
    """Asks for a failure to shrink, outside a campaign, which hands them out by its budget."""


@dataclass(frozen=True)
class Judged(Message[None]):
    """Programs have a verdict. `case` is kept if that is a fault, or want of memory."""

    verdict: Verdict
    labels: tuple[str, ...] = ()
    programs: int = 1
    case: Case | None = None
    # What each took.
    seconds: float | None = None
    # Saved cases that were checked beside them.
    replayed: int = 0


@dataclass(frozen=True)
class Counted(Message[None]):
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Sampled(Message[None]):
    """Programs that pass were run on the baseline too."""

    seconds: float
    # None if they do not pass there.
    seconds_there: float | None


@dataclass(frozen=True)
class Examining(Message[None]):
    """The failure in the worker's hands, which is kept as it is if the worker is lost."""

    record: Record | None
    # Whether it has passed on the baseline or in an earlier run, and is being repeated.
    suspected: bool = False


@dataclass(frozen=True)
class Compared(Message[None]):
    """A program that does not work was run on the baseline."""

    answered: bool
    declined_before: bool = False


@dataclass(frozen=True)
class Repeated(Message[None]):
    """How often an intermittent failure came again on each build, in equally many tries."""

    identity: str
    here: int
    there: int


@dataclass(frozen=True)
class Hit(Message[None]):
    """A failure is a duplicate of `identity`. It may have been a finding, `instead_of`."""

    identity: str
    compiles: int
    index: int | None
    instead_of: str = ""


@dataclass(frozen=True)
class Filed(Message[bool]):
    """A finding, perhaps `instead_of` another. False if its id was on record already."""

    record: Record
    instead_of: str = ""
    # Whether nothing more will be learnt of it. A `suspect` is queued for that.
    final: bool = True
    suspect: Suspect | None = None
    # All the hunks to blame, of which the finding holds the first.
    hunks: tuple[Place, ...] = ()


@dataclass(frozen=True)
class Withdrawn(Message[None]):
    """A finding was our fault or eager's."""

    identity: str


@dataclass(frozen=True)
class Tried(Message[None]):
    """An issue's case was run. It has a record if it fails as the issue says."""

    issue: Issue
    record: Record | None = None
    passed: bool = False
    # The finding that it was put down to, if it fails in another way.
    became: str = ""


@dataclass(frozen=True)
class Said(Message[None]):
    """A remark on the run, or a `doubt`, which keeps it from being a pass."""

    text: str
    doubt: bool = False
