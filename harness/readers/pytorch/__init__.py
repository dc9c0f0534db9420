"""Reading a PyTorch function as a case, or checking it as written."""
