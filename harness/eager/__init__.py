"""Running programs under eager PyTorch."""
