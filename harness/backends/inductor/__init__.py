"""The torch.compile backends: Inductor and the stages before it."""
