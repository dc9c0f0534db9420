"""The loop that draws, checks and investigates, with its budget and its ledger."""
