"""The switches that the built-in backends declare."""

import functools

from fusecheck.backends import BUILT_IN, driver_named
from fusecheck.ops.vocabulary import Switch


@functools.cache
def declared_switches() -> dict[str, Switch]:
    return {s.name: s for name in BUILT_IN for s in driver_named(name).vocabulary().switches}
