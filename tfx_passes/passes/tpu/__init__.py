"""Passes on graphs that are marked for a TPU."""
