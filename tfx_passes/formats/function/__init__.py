"""Traced functions."""
