"""Cases and verdicts as plain data. Nothing here imports torch."""
