"""The compilers under test, by name."""

import difflib
import functools

from fusecheck.backends.aoti.driver import AotiDriver
from fusecheck.backends.base import Driver
from fusecheck.backends.custom import CustomDriver
from fusecheck.backends.inductor.driver import TorchCompileDriver
from fusecheck.backends.nvfuser.driver import NvfuserDriver
from fusecheck.backends.thunder import ThunderDriver
from fusecheck.errors import UsageError

BUILT_IN = ("nvfuser", "inductor", "aoti", "aot_eager", "thunder")


def backend_name(typed: str) -> str:
    """A built-in backend's name may be typed in any case, and a module's may not."""
    return typed if ":" in typed else typed.strip().lower()


@functools.cache
def driver_named(name: str) -> Driver:
    if ":" in name:
        return CustomDriver.named(name)
    if name == "nvfuser":
        return NvfuserDriver()
    if name == "aoti":
        return AotiDriver()
    if name == "thunder":
        return ThunderDriver()
    # "eager" is Dynamo alone, which serves to say where a torch.compile fault lies.
    if name in ("eager", "aot_eager", "inductor"):
        return TorchCompileDriver(name)
    close = difflib.get_close_matches(name.lower(), BUILT_IN, n=1)
    raise UsageError(
        f"unknown backend {name!r}. {f'Did you mean {close[0]}? ' if close else ''}"
        f"Use {', '.join(BUILT_IN)} or module:attribute."
    )


def driver_for(backend: object) -> Driver:
    """For a name, a Backend or a callable."""
    return (
        driver_named(backend_name(backend)) if isinstance(backend, str) else CustomDriver(backend)
    )


def usable_driver(backend: object, device: str) -> Driver:
    driver = driver_for(backend)
    driver.require_available(device)
    return driver


def default_backend(device: str) -> tuple[str, str]:
    """nvFuser where it works. Otherwise Inductor, with a remark that says why."""
    problem = driver_named("nvfuser").unavailable(device)
    if not problem:
        return "nvfuser", ""
    reason = problem if device == "cuda" else "nvFuser needs a GPU."
    return "inductor", f"Testing Inductor, not nvFuser: {reason}"
