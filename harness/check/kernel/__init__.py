"""Checking a hand-written kernel against its reference, on inputs varied from one example."""
