"""Passes that make loops and branches run faster."""
