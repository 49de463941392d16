"""Passes that place ops on devices."""
