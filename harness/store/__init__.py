"""What a run has found and counted, what earlier runs left, and the verdict."""
