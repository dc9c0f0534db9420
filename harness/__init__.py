"""Differential testing of PyTorch fusion compilers against eager PyTorch."""
