"""Passes that tidy any model."""
