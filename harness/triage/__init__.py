"""Telling defects apart: signatures, known issues, diagnoses and confirmation."""
