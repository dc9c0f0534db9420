"""torch.export and AOTInductor."""
