"""The exceptions that cross package boundaries."""

# The exit status of a script that cannot tell whether a defect shows, as `git bisect run` has it.
CANNOT_RUN = 125


class UsageError(ValueError):
    """Bad input or set-up. The message names the cause and the fix."""


class Unsupported(Exception):
    """The backend declines a case, so the case was not tested. The message is a short reason."""


class InvalidCase(Exception):
    """Eager PyTorch refuses the case or leaves its result undefined."""
