"""Estimated bounds, for code that no rule covers."""
