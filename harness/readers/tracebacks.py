"""Saying where and how a user's code raised."""

import traceback


def place_of(error: BaseException, filename: str) -> str:
    """The user's file, with the last of its lines that led to `error`."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == filename]
    line = lines[-1] if lines else getattr(error, "lineno", None)
    return f"{filename}, line {line}" if line else filename


def headline_of(error: BaseException) -> str:
    message = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {message}".removesuffix(": ")
