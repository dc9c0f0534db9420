"""Judging a user's file as it is written. A baseline runs this too, so it needs only torch."""

from dataclasses import replace
from typing import Any

from fusecheck.backends import driver_named
from fusecheck.backends.base import Compiled, Driver
from fusecheck.backends.dynamo import FELL_BACK
from fusecheck.eager.observe import flattened, options_for
from fusecheck.eager.reachable import reachable, version_of
from fusecheck.eager.user_file import Site, UserFile
from fusecheck.errors import Unsupported
from fusecheck.execution import child
from fusecheck.execution.jobs import leaving
from fusecheck.execution.judge import classified
from fusecheck.ir.verdict import Verdict
from fusecheck.readers.pytorch.as_written import EagerRun, check_as_written
from fusecheck.readers.pytorch.module import user_file

_OTHER_NUMBERS = (
    "it draws random numbers, as dropout does, and {} does not promise to draw eager's. "
    "Make such values beforehand and pass them in, or call .eval() on a module."
)
_OWN_KERNELS = (
    "The body of {} was not checked, since eager and compiled code both run it. "
    "`fusecheck kernel FILE` checks a custom op or a Triton kernel against a reference."
)


def eager_run(file: UserFile, driver: Driver) -> EagerRun:
    """The reference for what this backend promises."""
    follows_dynamo = driver.random_settings is not None
    return EagerRun(file, driver.exports, may_raise=True, follows_dynamo=follows_dynamo)


def judge_as_written(
    text: str, filename: str, backend: str, device: str, settings: dict[str, bool]
) -> Verdict:
    driver = driver_named(backend)
    file, script = user_file(text, filename, device), driver.compile_as_written(settings)
    loaded: list[Compiled] = []
    reasons: set[str | None] = set()

    def compile_function(function: Any, site: Site | None = None) -> Any:
        # Loading resets the compiler, and with it what it can tell of the function before.
        reasons.update(each.untested() for each in loaded[-1:])
        names = {"f": function, "site": site, "options_for": options_for}
        # A repro quotes these, as it does options_for.
        names |= {"reachable": reachable, "version_of": version_of}
        loaded.append(driver.load(replace(script, namespace=names), device))
        return loaded[-1].namespace["compiled"]

    def compiler(site: Site) -> Any:
        if script.flattens:
            return flattened(site.function, compile_function)
        return compile_function(site.function, site)

    def check() -> Verdict:
        eager = eager_run(file, driver)
        # With the compiler's own generator, no value is known.
        compares = not eager.draws or (driver.random_settings or {}).items() <= settings.items()
        aliasing = driver.promises_aliasing
        verdict = check_as_written(eager, compiler, aliasing, child.entering, leaving, compares)
        reasons.update(each.untested() for each in loaded[-1:])
        # Beside a graph break, some of the function runs in eager for its user too.
        if verdict.status == "passed" and (untested := reasons - {None, FELL_BACK}):
            raise Unsupported(untested.pop())
        is_chance = eager.draws and driver.random_settings is None
        if is_chance and verdict.failures and all(failure.wrong for failure in verdict.failures):
            raise Unsupported(_OTHER_NUMBERS.format(backend))
        remarks = [f"{FELL_BACK} for part of it."] * (FELL_BACK in reasons)
        if kernels := sorted(eager.census.kernels):
            remarks.append(_OWN_KERNELS.format(", ".join(kernels)))
        return replace(verdict, reason=" ".join(remarks))

    return classified(check, driver)
