"""A defect as a run reports it, and the totals of a run. These are the fields of summary.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from fusecheck.ir.case import Source
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Change, Failure, Kind

FailOn = Literal["new", "regression"]
# The backend's name in a check of a hand-written kernel.
KERNEL = "kernel"
# The coverage group of the ATen ops that a compiler received.
ATEN = "aten"
# In the coverage group "drawn": programs from which a known issue's trigger was taken out.
AVOIDING = "and changed to avoid a known issue"


@dataclass(frozen=True)
class Place:
    """A line of the build under test. The file is named as in "torch/_inductor/ir.py"."""

    file: str
    line: int


@dataclass(frozen=True)
class Blame:
    """The part of the compiler that a finding's experiments point to. Empty where they do not."""

    stage: str = ""
    # The switches, passes, decompositions or lowerings without which the case passes.
    cured_by: tuple[str, ...] = ()
    # What those are, such as "pass" or "lowering", or else the part that is left.
    part: str = ""
    # The passes that changed the program and that cannot be switched off.
    rewritten_by: tuple[str, ...] = ()
    segment: int | None = None
    scheduler: str = ""
    compiles: int = 0
    # The hunk without which the case passes.
    change: Place | None = None


@dataclass(frozen=True)
class Finding:
    id: str
    backend: str
    kind: Kind
    status: Literal["new", "known"]
    hits: int
    ops: tuple[str, ...]
    # The folder with case.json, repro.py and issue.md, relative to the run's.
    path: str
    title: str
    device: str
    signature: Signature
    # How the saved case fails.
    failure: Failure
    # Whether it failed again in a fresh process. None until that has been tried.
    confirmed: bool | None = None
    # Whether repro.py was run and exited non-zero. None if it was not run.
    repro_fails: bool | None = None
    shrunk: bool = False
    shrink_compiles: int = 0
    # Whether only the user's own code fails, so that repro.py shows it and no case does.
    as_written: bool = False
    # Where the fault lies, as a sentence or two.
    location: str = ""
    # Caveats, such as why the case was not shrunk.
    notes: tuple[str, ...] = ()
    upstream: str = ""
    # The compiler's and torch's versions, Python's, and the GPU.
    environment: dict[str, str] = field(default_factory=dict)
    # When the run first met it: the program's index and the seconds since the first program began.
    first_program: int | None = None
    first_seconds: float | None = None
    # The seconds that one program was allowed.
    timeout: float | None = None
    change: Change = "unknown"
    # For a regression, also once accepted: the builds on which it passed.
    since: tuple[str, ...] = ()
    # When the history first saw it. Empty if that is this run, or there is no history.
    first_seen: str = ""
    # An id shared by the findings that one fix should cure.
    cause: str = ""
    # None if it was not sought.
    blame: Blame | None = None
    # The names of the files in its artifacts folder.
    artifacts: tuple[str, ...] = ()
    # Whether its case works on the baseline. None without one, or without its answer.
    on_baseline: bool | None = None
    # How many compiles it takes to be fairly sure of seeing it.
    tries: int = 1
    # For a user's file: where each of `ops` was written.
    sources: tuple[Source, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "cause", self.cause or self.signature.own_cause)

    @property
    def is_regression(self) -> bool:
        return self.change == "regression"

    @property
    def hash_seed(self) -> int | None:
        """The PYTHONHASHSEED under which it was found, if that was recorded."""
        text = self.environment.get("PYTHONHASHSEED", "")
        return int(text) if text.isdecimal() else None

    def is_red(self, fail_on: str) -> bool:
        return self.is_regression or (fail_on == "new" and self.status == "new")


@dataclass(frozen=True)
class FixedIssue:
    """A known issue or a defect of the history whose own case now passes."""

    id: str
    backend: str
    title: str
    upstream: str = ""
    # Whether it has an entry in a known-issues file, and is not only in the history.
    listed: bool = True


@dataclass(frozen=True)
class Unfinished:
    """A case that the time limit cut off before it had a verdict."""

    backend: str
    # The folder with its case.json, relative to the run's.
    path: str
    seconds: float


@dataclass(frozen=True)
class Night:
    """One run of a history, with the defects that were open and fixed at its end."""

    started: str
    build: str
    programs: int
    regressions: int
    open: int
    fixed: int
    # The median seconds that a program took, and the options on which that depends.
    pace: float = 0.0
    options: str = ""
    # How much signal its programs reached.
    signal: int = 0


@dataclass
class Aimed:
    """What a run showed of a hunk, a changed library, or what --focus named."""

    file: str
    line: int
    function: str = ""
    # Empty for a library or a focus.
    diff: str = ""
    is_change: bool = True
    # Whether it lies in a function that can be observed. Otherwise only its effects can be seen.
    is_observed: bool = True
    # The compiles that reached it, and the passing programs whose generated code has changed.
    reached: int = 0
    changed: int = 0
    # The smallest of those, and the difference in its code.
    example: str = ""
    example_diff: str = ""
    # The cause of the regression that it is to blame for.
    cause: str = ""

    @property
    def was_tested(self) -> bool:
        return bool(self.reached or self.changed or self.cause)

    @property
    def name(self) -> str:
        return self.file + f":{self.line}" * bool(self.line)


@dataclass
class Reach:
    """How much of the compiler a run's programs reached."""

    # The outcomes of conditions that were reached, and that there are, by file.
    files: dict[str, tuple[int, int]] = field(default_factory=dict)
    # Seconds, and the signal by then.
    growth: list[tuple[int, int]] = field(default_factory=list)
    # The passes, patterns, lowerings and other functions that never ran, by file.
    never_ran: dict[str, list[str]] = field(default_factory=dict)
    corpus: int = 0

    @property
    def signal(self) -> int:
        return self.growth[-1][1] if self.growth else 0


@dataclass
class Totals:
    """The totals for one backend on one device."""

    backend: str
    device: str
    # Programs that were judged, failing ones included, and the calls made to them.
    programs: int = 0
    calls: int = 0
    unsupported: int = 0
    failed: int = 0
    invalid: int = 0
    out_of_memory: int = 0
    # Faults of fusecheck or of eager. Their cases are saved under faults/.
    faults: int = 0
    float_elements: int = 0
    decided_elements: int = 0
    # Failures put down to a known issue or an earlier finding, and the compiles that took.
    repeats: int = 0
    repeat_compiles: int = 0
    # Until the last program was judged.
    seconds: float = 0.0
    first_result_seconds: float | None = None
    environment: dict[str, str] = field(default_factory=dict)
    # Programs by group and name, as in coverage["scheduler"]["pointwise"]. The groups: op, dtype,
    # layout, write, call, drawn, avoided, unsupported (by reason), invalid, fault, and the
    # backend's own.
    coverage: dict[str, dict[str, int]] = field(default_factory=dict)
    # The backend's version and commit, and the baseline's. Empty without a baseline.
    build: str = ""
    baseline: str = ""
    # Failures that were run on the baseline, and those for which it gave no answer.
    compared: int = 0
    unanswered: int = 0
    # Cases of the history that were run again, which `programs` leaves out.
    replayed: int = 0
    # Known issues that were neither met nor had their turn.
    untried: int = 0
    # The history's recent runs, ending with this one. Empty without a history.
    nights: tuple[Night, ...] = ()
    # The ops and parts of the compiler that the campaign could reach, as "group:name".
    reachable: tuple[str, ...] = ()
    # Whether the baseline has the same version and the same files.
    same_build: bool = False
    # Unsupported programs that do not work on the baseline either.
    declined_before: int = 0
    # Passing programs that were run on the baseline too, and those that passed there.
    sampled: int = 0
    sampled_passed: int = 0
    # How many times as long programs take as on the baseline or in earlier runs, if that is known.
    slowdown: float | None = None
    reach: Reach = field(default_factory=Reach)
    aimed: tuple[Aimed, ...] = ()
    # Whether the run is to vouch for a change, and so must have reached it.
    checks_change: bool = False

    @property
    def unreached(self) -> list[str]:
        """The campaign's own ops, and the parts of the compiler, that no program reached."""
        return [f"{group} {name}" for group, name in self._missed() if group != ATEN]

    @property
    def unreached_aten_ops(self) -> list[str]:
        return [name for group, name in self._missed() if group == ATEN]

    def _missed(self) -> list[tuple[str, str]]:
        labels = (label.partition(":") for label in self.reachable)
        return [(g, name) for g, _, name in labels if name not in self.coverage.get(g, ())]

    @property
    def drawn(self) -> int:
        return self.programs + self.unsupported + self.invalid + self.out_of_memory + self.faults


@dataclass(frozen=True)
class Outcome:
    """A run's verdict. `status` is its exit status: 0 green, 1 red, 2 inconclusive."""

    status: int = 2
    headline: str = ""
    # Every reason not to take a lack of findings for a pass.
    doubts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Summary:
    seed: int | None
    lanes: tuple[Totals, ...]
    findings: tuple[Finding, ...]
    fixed: tuple[FixedIssue, ...] = ()
    # False while the run goes on, and for good if it was interrupted or killed.
    complete: bool = True
    slow: bool = False
    started: str = ""
    # The seeds of the runs that `fusecheck report` merged into this one.
    merged_seeds: tuple[int, ...] = ()
    # A command line that repeats the run, or one for each merged run.
    commands: tuple[str, ...] = ()
    # Reasons against a pass that the totals do not show, such as an error that stopped the run.
    problems: tuple[str, ...] = ()
    fail_on: FailOn = "new"
    unfinished: tuple[Unfinished, ...] = ()
    # For `fusecheck check`: the file, and what was and was not compared.
    file: str = ""
    remarks: tuple[str, ...] = ()
    verdict: Outcome = Outcome()

    @property
    def of_kernels(self) -> bool:
        """Whether its totals count inputs, and not programs."""
        return {totals.backend for totals in self.lanes} == {KERNEL}


def hardware_of(environment: Mapping[str, str]) -> str:
    """The GPU's model or the CPU's vector instructions, on which a failure may depend."""
    return environment.get("gpu") or environment.get("cpu", "")
