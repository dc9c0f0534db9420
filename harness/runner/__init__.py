"""Checking cases in child processes, and the campaign that feeds them."""
