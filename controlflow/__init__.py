"""Passes that restructure loops and branches, and lower tensor lists."""
