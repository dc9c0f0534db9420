"""Checking cases in child processes, where a crash or a hang is a verdict."""
