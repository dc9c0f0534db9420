"""Each option of a campaign, declared once for the command line and for pytest."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Option:
    flag: str
    # The argument of `settle` and the field of Settings that it gives.
    name: str
    help: str
    # As argparse takes them.
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def takes_a_value(self) -> bool:
        return "const" not in self.details


def _one(flag: str, metavar: str, help: str, kind: Any = str, name: str = "") -> Option:
    return Option(flag, name or flag, help, {"metavar": metavar, "type": kind})


def _many(flag: str, metavar: str, help: str, name: str = "") -> Option:
    return Option(flag, name or flag, help, {"metavar": metavar, "action": "append", "default": []})


def _word(flag: str, choices: tuple[str, ...], help: str) -> Option:
    return Option(flag, flag.replace("-", "_"), help, {"type": str.lower, "choices": choices})


def _flag(flag: str, help: str) -> Option:
    name = flag.removeprefix("no-")
    return Option(flag, name, help, {"action": "store_const", "const": name == flag})


OPTIONS = (
    _many(
        "backend",
        "NAME",
        "nvfuser, inductor, aoti, aot_eager, thunder or module:attribute",
        "backends",
    ),
    _word("device", ("cpu", "cuda"), "default: cuda if there is a GPU"),
    _one("seed", "N", "default: 0, or a fresh one with --slow", int),
    _one("programs", "N", "programs for each backend", int),
    _one("seconds", "S", "seconds for each backend", float),
    _many("ops", "A,B", "only these ops"),
    _many("dtypes", "A,B", "only these dtypes"),
    _many("layouts", "A,B", "only these layouts"),
    _flag("slow", "long programs, large tensors, a fresh seed, an hour"),
    _flag("gradients", "compare gradients in every program that has any"),
    _flag("no-gradients", "compare gradients in no program"),
    _one("timeout", "S", "for one program; default: 120", float),
    _many("known", "FILE|shipped|none", "default: the shipped issues and ./known-issues.toml"),
    _one("baseline", "COMMAND", "runs a Python script on the build to compare with"),
    _one("history", "DIR", "what earlier runs learnt; made if missing"),
    _word("fail-on", ("new", "regression"), "default: new, which includes regressions"),
    _many("option", "NAME=VALUE", "fixes one of the backend's switches", "options"),
    _many("corpus", "PATH|none", "your cases, to run and vary; none leaves out the shipped ones"),
    _many("focus", "PATH[:FUNCTION]", "aim at this file or function of the compiler"),
    _many("import", "MODULE", "a module that registers ops", "imports"),
    _flag("no-shrink", "report failures as found"),
    _one("out", "DIR", "default: a new folder under reports/"),
)


def given(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The arguments of `settle` among parsed `values`."""
    asked = {option.name: values.get(prefix + option.name) for option in OPTIONS}
    return {name: value for name, value in asked.items() if value not in (None, [])}
