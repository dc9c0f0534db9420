"""The loop: sources give cases, the executor judges them, and the corpus keeps the new."""
