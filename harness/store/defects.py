"""What a history knows of a defect. It is stored as JSON, so a new field means a new format."""

from dataclasses import dataclass, replace

from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Evidence


@dataclass(frozen=True, order=True)
class Stamp:
    """A run: when it started, in UTC, and the build that it tested."""

    time: str
    build: str

    @property
    def as_evidence(self) -> Evidence:
        """Why a case that passed in this run is a regression if it fails now."""
        run = f"the run of {self.time}"
        since = f"{self.build} in {run}" if self.build else run
        return Evidence("regression", (since,), passed_at=self.time)


@dataclass(frozen=True)
class Defect:
    signature: Signature
    title: str
    # None for a known issue that has never failed here.
    first_seen: Stamp | None = None
    last_seen: Stamp | None = None
    # The run in which it was last found to be fixed.
    fixed: Stamp | None = None
    # The latest run in which its case passed. None while it fails.
    passing: Stamp | None = None
    # What it has been a regression since, and when that was found. Only a pass clears them.
    since: tuple[str, ...] = ()
    regressed: str = ""
    shrunk: bool = True
    # Whether its case is final, so that it may explain failures.
    settled: bool = True
    cause: str = ""
    tries: int = 1

    def seen(self, stamp: Stamp, since: tuple[str, ...]) -> "Defect":
        regressed = stamp.time if since and since != self.since else self.regressed
        return replace(
            self,
            first_seen=min(self.first_seen or stamp, stamp),
            last_seen=max(self.last_seen or stamp, stamp),
            passing=None,
            since=since or self.since,
            regressed=regressed,
        )

    def passed(self, stamp: Stamp) -> "Defect":
        """The defect once its case has passed. A later run that saw it fail has the last word."""
        if self.last_seen and self.last_seen.time > stamp.time:
            return self
        fixed = self.fixed if self.passing else stamp
        return replace(self, since=(), regressed="", fixed=fixed, passing=stamp)
