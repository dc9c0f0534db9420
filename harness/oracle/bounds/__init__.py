"""Error bounds derived op by op, for programs in our own ops."""
