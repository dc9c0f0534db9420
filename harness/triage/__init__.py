"""From a failing case to a small, confirmed finding with an identity."""
