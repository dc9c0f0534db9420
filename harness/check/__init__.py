"""Checking what a user wrote: a function, a model, a script or a saved case."""
