"""Reading PyTorch functions and nvFuser repro scripts into cases."""
