"""What a run leaves behind, all built from records."""
