"""Hypothesis strategies for shapes, layouts, tensors, programs and cases. See docs/library.md."""
