"""Rewrites from one program or case to another."""
