"""Passes between float and integer weights."""
