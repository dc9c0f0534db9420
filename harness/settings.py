"""What a campaign is asked to do, with every default settled and every request checked."""

import math
import os
import secrets
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fusecheck.backends import backend_name, default_backend, driver_named, usable_driver
from fusecheck.backends.base import refuse_internal
from fusecheck.backends.custom import import_user_module
from fusecheck.backends.fixed_options import read_options
from fusecheck.errors import UsageError
from fusecheck.execution import machine
from fusecheck.execution.command import command_words
from fusecheck.execution.executor import Target
from fusecheck.ir.finding import FailOn
from fusecheck.ops import OPS
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.options import OPTIONS

SHIPPED = Path(__file__).parent / "known" / "issues.toml"
LOCAL = Path("known-issues.toml")
# What --known takes besides files.
WORDS = {"shipped": (SHIPPED,), "none": ()}
QUICK_SEED = 0
QUICK_PROGRAMS = {"cpu": 64, "cuda": 512}
SLOW_SECONDS = 3600.0
DIFF_SECONDS = 600.0
# A first Inductor compile on a busy machine can take a minute.
DEFAULT_TIMEOUT = 120.0
# A week. The system's waits overflow at about 25 days.
MAX_TIMEOUT = 604_800


@dataclass(frozen=True)
class Settings:
    backends: tuple[str, ...]
    device: str
    seed: int = QUICK_SEED
    # Each budget is for one backend, over all workers.
    programs: int | None = None
    seconds: float | None = None
    slow: bool = False
    timeout: float = DEFAULT_TIMEOUT
    shrink: bool = True
    known: tuple[Path, ...] = ()
    out: Path | None = None
    ops: tuple[str, ...] | None = None
    dtypes: tuple[str, ...] | None = None
    layouts: tuple[str, ...] | None = None
    imports: tuple[str, ...] = ()
    # Why the backend is not the one that a user might expect.
    remark: str = ""
    # The file that `fusecheck check` was given. Empty for a campaign.
    file: str = ""
    # The command that runs a script on the build to compare with.
    baseline: str = ""
    history: Path | None = None
    fail_on: FailOn = "new"
    corpus: tuple[Path, ...] = ()
    # None leaves it to the backend.
    gradients: bool | None = None
    # The backends' own settings that are fixed, each with its value.
    options: tuple[tuple[str, bool], ...] = ()
    focus: tuple[str, ...] = ()
    starts_warm: bool = True
    # For `fusecheck diff`. With a revision, `baseline` is only its name.
    is_diff: bool = False
    revision: str = ""

    @property
    def is_guided(self) -> bool:
        """Feedback depends on timing, so a budget in programs goes without, and is repeatable."""
        return bool(self.seconds or self.focus or self.is_diff)

    @property
    def is_narrowed(self) -> bool:
        return bool(self.ops or self.dtypes or self.layouts)

    def target(self, backend: str) -> Target:
        hash_seed = os.environ.get("PYTHONHASHSEED", "")
        hash_seed = hash_seed if hash_seed.isdigit() else str(self.seed % 2**32)
        return Target(backend, self.device, self.timeout, self.imports, int(hash_seed))

    @property
    def workload(self) -> str:
        """The options on which the time of a program depends."""
        kinds = (self.slow, bool(self.seconds), self.gradients, self.options)
        return repr((*kinds, self.ops, self.dtypes, self.layouts))

    def vocabulary(self, backend: str) -> Vocabulary:
        own = driver_named(backend).vocabulary().on(self.device)
        if self.gradients is not None:
            own = replace(own, gradient_share=float(self.gradients))
        if self.device != "cpu":
            lacking = {name: 0 for name, op in OPS.items() if op.cpu_only}
            own = replace(own, weights={**own.weights, **lacking})
        return own.restricted(self.ops, self.dtypes, self.layouts)


def slow_from_environment() -> bool:
    return os.environ.get("PYTORCH_TEST_WITH_SLOW") == "1"


def settle(
    backends: Sequence[str] = (),
    device: str | None = None,
    *,
    seed: int | None = None,
    programs: int | None = None,
    seconds: float | None = None,
    slow: bool = False,
    timeout: float | None = None,
    shrink: bool = True,
    known: Sequence[str] = (),
    out: str | None = None,
    ops: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    layouts: Sequence[str] = (),
    imports: Sequence[str] = (),
    baseline: str | None = None,
    history: str | None = None,
    fail_on: FailOn | None = None,
    corpus: Sequence[str] = (),
    gradients: bool | None = None,
    options: Sequence[str] = (),
    focus: Sequence[str] = (),
) -> Settings:
    """Settings from what a user typed. Raises UsageError."""
    if programs is not None and seconds is not None:
        raise UsageError("give a budget in programs or in seconds, not both.")
    for name, amount in (("programs", programs), ("seconds", seconds), ("timeout", timeout)):
        if amount is not None and not 0 < amount < math.inf:
            raise UsageError(f"{name} must be above 0 and finite, not {amount}.")
    if timeout and timeout > MAX_TIMEOUT:
        raise UsageError(f"timeout must be at most {MAX_TIMEOUT} seconds, not {timeout:g}.")
    if baseline is not None:
        command_words(baseline)
    if history == "":
        raise UsageError("the history's folder has no name. Name one, or leave the option out.")
    if "" in corpus:
        raise UsageError("a corpus has no name. Name one, or leave the option out.")
    if fail_on == "regression" and not (baseline or history):
        raise UsageError(
            "nothing would tell a regression. With --fail-on regression, give a --baseline to "
            "compare with, or a campaign a --history."
        )
    for module in imports:
        import_user_module(module)
    backends = [backend_name(backend) for backend in backends]
    for backend in backends:
        refuse_internal(backend)
        driver_named(backend)
    device = device or machine.default_device()
    if device == "cuda" and not machine.gpu_count():
        raise UsageError(
            "torch sees no GPU here. Use --device cpu, or a CUDA build of torch and a GPU."
        )
    remark = ""
    if not backends:
        default, remark = default_backend(device)
        backends = [default]
    for backend in backends:
        usable_driver(backend, device)
    slow = slow or slow_from_environment()
    if programs is None and seconds is None:
        programs, seconds = (None, SLOW_SECONDS) if slow else (QUICK_PROGRAMS[device], None)
    settings = Settings(
        tuple(dict.fromkeys(backends)),
        device,
        seed if seed is not None else secrets.randbits(32) if slow else QUICK_SEED,
        programs,
        seconds,
        slow,
        timeout or DEFAULT_TIMEOUT,
        shrink,
        _known_files(known),
        Path(out) if out else None,
        _names(ops),
        _names(dtypes),
        _names(layouts),
        tuple(imports),
        remark,
        baseline=baseline or "",
        history=Path(history) if history else None,
        fail_on=fail_on or "new",
        corpus=tuple(Path(name) for name in corpus if name != "none"),
        starts_warm="none" not in corpus,
        focus=tuple(focus),
        gradients=gradients,
        options=read_options(options, backends),
    )
    for backend in settings.backends:
        settings.vocabulary(backend)
    return settings


def _names(lists: Sequence[str]) -> tuple[str, ...] | None:
    return (
        tuple(name for text in lists for name in text.replace(",", " ").split()) if lists else None
    )


def _known_files(names: Sequence[str]) -> tuple[Path, ...]:
    if not names:
        return tuple(path for path in (LOCAL, SHIPPED) if path.exists())
    return tuple(path for name in names for path in WORDS.get(name, (Path(name),)))


def repeating_command(settings: Settings) -> str:
    spelt = {
        "known": ["shipped" if path == SHIPPED else path for path in settings.known] or ["none"],
        "options": [f"{name}={value}" for name, value in settings.options],
        "out": None,
        "timeout": None if settings.timeout == DEFAULT_TIMEOUT else settings.timeout,
        "fail_on": None if settings.fail_on == "new" else settings.fail_on,
        "baseline": None if settings.revision else settings.baseline or None,
        "corpus": [*settings.corpus, *["none"] * (not settings.starts_warm)],
        **{n: ",".join(getattr(settings, n) or ()) or None for n in ("ops", "dtypes", "layouts")},
        **dict.fromkeys(("seed", "programs", "slow") if settings.file else ()),
    }
    words = ["fusecheck", *(["check", settings.file] if settings.file else ["run"])]
    if settings.is_diff:
        words[1:] = ["diff", *filter(None, [settings.revision])]
    for option in OPTIONS:
        value = spelt.get(option.name, getattr(settings, option.name))
        if not option.takes_a_value:
            words += [f"--{option.flag}"] * (value is option.details["const"])
        elif value is not None:
            values = value if isinstance(value, tuple | list) else [value]
            words += [word for each in values for word in (f"--{option.flag}", str(each))]
    return shlex.join(words)
