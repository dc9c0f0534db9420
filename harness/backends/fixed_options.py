"""--option NAME=VALUE: switches that every case has on, or off, whatever was drawn."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from fusecheck.backends import driver_named
from fusecheck.errors import UsageError
from fusecheck.ir.case import Case
from fusecheck.ops.vocabulary import checked_names

_VALUES = {"true": True, "1": True, "on": True, "false": False, "0": False, "off": False}


def read_options(texts: Iterable[str], backends: Iterable[str]) -> tuple[tuple[str, bool], ...]:
    """Each option with its value. One of the backends must have it. Raises UsageError."""
    known = {s.option for name in backends for s in driver_named(name).vocabulary().switches}
    fixed: dict[str, bool] = {}
    for text in texts:
        typed, _, word = map(str.strip, text.partition("="))
        if not known:
            raise UsageError(f"{' and '.join(backends)} has no options. Leave out --option.")
        (name,) = checked_names("option", [typed], known)
        if (value := _VALUES.get(word.lower())) is None:
            raise UsageError(f"{text!r} gives no value. Write {name}=True or {name}=False.")
        if fixed.setdefault(name, value) != value:
            raise UsageError(f"{name} is given as True and as False. Keep one.")
    return tuple(fixed.items())


def with_options(
    case: Case, backend: str, fixed: Mapping[str, bool], more: Iterable[str] = ()
) -> Case:
    own = [s for s in driver_named(backend).vocabulary().switches if s.option in fixed]
    kept = (name for name in case.options.switches if all(name != s.name for s in own))
    switches = (*kept, *(s.name for s in own if s.value == fixed[s.option]), *more)
    return replace(case, options=replace(case.options, switches=switches))
