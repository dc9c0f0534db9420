"""Shrinking a case for as long as a predicate holds. Nothing here knows a compiler."""
