"""Deciding whether a backend's results are right. See docs/oracle.md."""
