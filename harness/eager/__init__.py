"""Running programs under eager PyTorch, and the rewrites that need its shapes."""
