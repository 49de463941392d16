"""Passes on variables."""
