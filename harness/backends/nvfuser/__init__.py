"""Lowering programs to nvfuser_direct source, and running it."""
