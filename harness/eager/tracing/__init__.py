"""Recording PyTorch code as a program while it runs."""
